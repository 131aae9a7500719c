// A one-sided transfer between GPU memory on both sides of one host, which its initiator's GPU
// carries out. The target's engine is needed only for a handle that is not cached.
#pragma once

#include "engine/bulk/gpu_waiting.h"

namespace polyrail::engine {

// Whether an RMA op on GPU memory can cross to a located import, unless that is refused.
bool may_cross(const Channel& channel, const Import& import) noexcept;
// Says why crossing would be refused, as far as is known. The text is empty if it would not.
std::string_view obstacle_to_region(const Channel& channel,
                                    const memory::RegionDescriptor& descriptor) noexcept;

// Maps the region for the first pending op. Gives busy if the op has to wait, or its failure. With
// ok, an op that has a visit is ready for begin_crossing(), and any other has to be requested.
Status prepare_crossing(Engine& engine, Channel& channel, Op& op);
// The op is under way, in State::direct.
void begin_crossing(Engine& engine, Op& op) noexcept;

}  // namespace polyrail::engine
