// Gets a peer's GPU memory into our address space: from the cache, or by asking for a handle.
#pragma once

#include <string_view>

#include "engine/bulk/gpu_waiting.h"

namespace polyrail::engine {

// Gives null unless the two sides may copy between their GPUs. The channel has a link.
inline rail::GpuPath* gpu_path_of(const Channel& channel) noexcept {
  return channel.cuda_ipc ? channel.stream.primary->gpu_path : nullptr;
}

inline constexpr std::string_view unmapped_by_peer =
    "the peer could not map our memory; its log says why";

// Says why memory of this kind cannot be mapped across the path. The text is empty if it may be.
std::string_view obstacle_to(const rail::GpuPath& path, const wire::RailKey& allocation) noexcept;

// Sees that the op has `count` holds, of which the last is on `allocation`; with a peer in our own
// process it needs none. Gives ok then, or busy while the peer has to answer. Gives slow_path if
// the op has a refusal, or else its failure.
Status reach_allocation(Engine& engine, Channel& channel, Op& op, std::size_t count,
                        const wire::RailKey& allocation, const wire::Want& want);
// Marks the op to be staged instead, and counts and logs that. False if strict mode forbids it.
bool decline_crossing(Engine& engine, Channel& channel, Op& op, std::string_view why);
// Gives the row that the channel's copies between GPUs are booked in.
rail::Traffic& gpu_traffic_of(Channel& channel);

void on_want(Engine& engine, Channel& channel, const wire::Want& want);
void on_grant(Engine& engine, Channel& channel, const wire::Grant& grant, ConstBytes tail);

// Notes that the region's memory may be in the cache, until sweep_mappings() finds it revoked.
void watch_region(Engine& engine, Channel& channel,
                  const std::shared_ptr<const memory::RegionDescriptor>& descriptor);
// Closes the mappings of revoked regions, and those of messages that have long been idle.
void sweep_mappings(Engine& engine, Channel& channel);
// Closes the mappings of a channel that is ending, and whose operations have ended.
void forget_mappings(Engine& engine, Channel& channel) noexcept;

// These note that the peer could not map an allocation of ours, or now has, for Endpoint::path().
void note_unmapped(Channel& channel, const wire::RailKey& allocation);
void note_mapped(Channel& channel, const wire::RailKey& allocation) noexcept;

}  // namespace polyrail::engine
