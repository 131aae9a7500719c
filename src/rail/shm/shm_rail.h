// The rail between processes on one host. It accepts and dials links, and polls the active ones.
#pragma once

#include <polyrail/context.h>

#include <memory>

#include "rail/rail.h"
#include "rail/services.h"
#include "rail/shm/shared.h"

namespace polyrail::rail {

inline constexpr Lane shm_lane{.id = lane_id(Role::fixed, 's'), .tier = Tier::memory};

// Whether this process can have shared memory at all, and what to expect of it.
RailInfo inspect_shm(const Settings& settings);
// Throws Error.
std::unique_ptr<Rail> make_shm_rail(const Services& services, shm::KnemDevice knem = {});

}  // namespace polyrail::rail
