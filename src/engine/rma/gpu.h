// A one-sided transfer between GPU memory on both sides of one host, which its initiator's GPU
// carries out. The target's engine is needed only for a handle that is not cached.
#pragma once

#include "engine/bulk/gpu_waiting.h"

namespace polyrail::engine {

// For a located import. Whether an RMA op on GPU memory can go this way, unless that is refused.
bool may_cross(const Channel& channel, const Import& import) noexcept;
// Why it would be refused, as far as is known. Empty if it would not.
std::string_view obstacle_to_region(const Channel& channel,
                                    const memory::RegionDescriptor& descriptor) noexcept;

// For the first that is pending. Gives ok if it is ready for begin_crossing(), or is to be asked
// for if it has no visit; busy if it has to wait; or its failure.
Status prepare_crossing(Engine& engine, Channel& channel, Op& op);
// The op is under way, in State::direct.
void begin_crossing(Engine& engine, Op& op) noexcept;

}  // namespace polyrail::engine
