// Carries an endpoint's messages to itself, through a queue. It needs no device and no setting.
#pragma once

#include <memory>

#include "rail/rail.h"
#include "rail/services.h"

namespace polyrail::rail {

std::unique_ptr<Rail> make_self_rail(const Services& services);

}  // namespace polyrail::rail
