// The verbs and EFA rails of an endpoint, one for each port.
#pragma once

#include <memory>

#include "memory/pinning.h"
#include "rail/rail.h"
#include "rail/rdma/devices.h"
#include "rail/services.h"

namespace polyrail::rail {

// There is at least one port, and `pinning` has a cache for each device. Throws Error.
std::unique_ptr<Rail> make_rdma_rail(const Services& services, const rdma::Devices& devices,
                                     const memory::Pinning& pinning);

}  // namespace polyrail::rail
