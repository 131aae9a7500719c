#include "engine/bulk/gpu_mapping.h"

#include <fmt/core.h>

#include "engine/bulk/chunks.h"
#include "engine/bulk/select.h"
#include "engine/core/regions.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

// Nothing tells us of a revocation, or that a buffer was freed, and until we close our handle, its
// owner cannot reuse the memory.
constexpr Duration sweep_period = std::chrono::milliseconds(100);

void sweep_soon(Engine& engine, Channel& channel) {
  // The time is shared with other channels.
  const Time next((engine.now / sweep_period + 1) * sweep_period);
  channel.bulk.gpu.sweep_at = std::min(channel.bulk.gpu.sweep_at, next);
  engine.wake(channel, channel.bulk.gpu.sweep_at);
}

struct Wanted {
  Status status = Status::ok;
  device::Allocation allocation{};
  GpuSide* send = nullptr;
};

Wanted find_wanted(Engine& engine, const Channel& channel, const wire::Want& want) {
  if (want.send != 0) {
    const Op* const send = find_transfer(engine, channel, want.send, State::awaiting);
    if (send == nullptr || !send->gpu || !send->gpu->offered) return {.status = Status::cancelled};
    return {.allocation = send->gpu->use.placement->allocations.front(), .send = send->gpu.get()};
  }
  const auto [status, region] = find_region(engine, channel, want.region);
  if (!region) return {.status = status};
  require(region->placement && !region->remappable &&
              want.place < region->placement->allocations.size(),
          "it wants a handle on what is no GPU memory, or may be remapped");
  if (region->descriptor.key.access == Access::none) return {.status = Status::access_denied};
  return {.allocation = region->placement->allocations[want.place]};
}

device::Export read_grant(rail::GpuPath& path, const Opening& opening, const wire::Grant& grant,
                          ConstBytes tail) {
  require(grant.pieces <= wire::max_granted_pieces, "it granted more pieces than the limit");
  device::Export given;
  for (std::uint64_t i = 0; i < grant.pieces; ++i) given.files.push_back(path.take());
  if (wire::status_of(grant.verdict) != Status::ok) return given;
  if (opening.name.allocation.kind == wire::rail_key::gpu_handle) {
    given.handle = read_body<wire::GpuHandle>(tail);
    return given;
  }
  wire::Reader reader(tail);
  std::uint64_t left = opening.name.allocation.length - opening.want.from;
  for (std::uint64_t i = 0; i < grant.pieces; ++i) {
    const std::uint64_t length = given.lengths.emplace_back(reader.read<std::uint64_t>());
    require(length != 0 && length <= left, "it granted pieces that do not fit their allocation");
    left -= length;
  }
  require(grant.pieces != 0, "it granted nothing");
  return given;
}

// Gives null if the op that asked has ended, or no longer waits for a handle.
GpuSide* find_asker(const Engine& engine, const Opening& opening) noexcept {
  const Op* const op = engine.ops.find(opening.asker);
  return op != nullptr && op->gpu && op->gpu->wanted == opening.name.allocation ? op->gpu.get()
                                                                                : nullptr;
}

Unmapped& unmapped_of(Channel& channel) {
  std::unique_ptr<Unmapped>& unmapped = channel.bulk.gpu.unmapped;
  if (!unmapped) unmapped = std::make_unique<Unmapped>();
  return *unmapped;
}

void note_refusal(Engine& engine, Channel& channel, const Opening& opening, Status status,
                  std::string why) {
  Unmapped& unmapped = unmapped_of(channel);
  unmapped.theirs = opening.name.allocation;
  unmapped.why = std::move(why);
  if (GpuSide* const asker = find_asker(engine, opening)) {
    asker->refusal = unmapped.why;
    if (status == Status::bad_address) {
      asker->failure = opening.want.send != 0 ? Status::withdrawn : status;
    }
    // Then it is not the mapping that is refused, and the op is about to hear why.
    asker->declined = status >= Status::foreign_key && status <= Status::unknown_region;
    asker->declined |= status == Status::cancelled || status == Status::peer_closed;
  }
}

// The driver copies plain allocations between any two GPUs. Others are closed to all but their own,
// unless the application has opened them.
Status reach_neighbour(Engine& engine, GpuSide& side, const wire::RailKey& allocation) noexcept {
  const Status status = on_gpu(engine, [&](device::Copier& copier) {
    const auto far =
        copier.locate({memory::pointer_to(allocation.base), allocation.length}, MemoryKind::cuda);
    if (!far || far->key() != allocation) {
      throw Error(Status::bad_address, "a peer's buffer was freed while it was posted or exposed");
    }
    const bool same_device = far->device == side.use.placement->device;
    side.near &= same_device && far->ordinary;
    if (!same_device && far->sharing != device::Sharing::handle) {
      side.refusal = "the memory is VMM or pool memory of another GPU in this process";
    }
  });
  return status == Status::ok && !side.refusal.empty() ? Status::slow_path : status;
}

}  // namespace

std::string_view obstacle_to(const rail::GpuPath& path, const wire::RailKey& allocation) noexcept {
  if (path.same_process()) return {};
  if (!path.same_user()) return "the peer is another user's";
  if (allocation.kind != wire::rail_key::gpu_private) return {};
  return "the memory is from a pool, or is VMM memory made without a POSIX file descriptor as its "
         "handle type";
}

Status reach_allocation(Engine& engine, Channel& channel, Op& op, std::size_t count,
                        const wire::RailKey& allocation, const wire::Want& want) {
  GpuSide& side = *op.gpu;
  GpuChannel& state = channel.bulk.gpu;
  if (side.failure != Status::ok) return side.failure;
  if (side.holds.size() >= count) return Status::ok;
  const rail::GpuPath& path = *gpu_path_of(channel);
  if (side.use.placement->spread) side.refusal = "our side of one transfer lies on several GPUs";
  if (side.refusal.empty()) side.refusal = obstacle_to(path, allocation);
  if (!side.refusal.empty()) return Status::slow_path;
  if (path.same_process()) return reach_neighbour(engine, side, allocation);
  device::HandleCache& cache = engine.options.copier->handles();
  if (state.owner == 0) state.owner = cache.new_owner();
  const device::HandleCache::Name name{.owner = state.owner,
                                       .allocation = allocation,
                                       .device = side.use.placement->device,
                                       .exposed = want.send == 0};
  if (device::Hold hold = cache.find(name)) {
    side.holds.push_back(std::move(hold));
    return Status::ok;
  }
  if (!state.opening) {
    cache.prepare(name);
    side.wanted = allocation;
    state.opening =
        std::make_unique<Opening>(Opening{.asker = op.id(), .name = name, .want = want});
    post_frame(engine, channel, want);
  }
  return Status::busy;
}

bool decline_crossing(Engine& engine, Channel& channel, Op& op, std::string_view why) {
  GpuSide& side = *op.gpu;
  side.holds.clear();
  if (std::exchange(side.declined, true)) return true;
  return fall_back_as(engine, channel, "cuda_ipc", "copies between GPUs", why);
}

rail::Traffic& gpu_traffic_of(Channel& channel) {
  if (channel.bulk.gpu.traffic == nullptr) {
    channel.bulk.gpu.traffic = &gpu_path_of(channel)->traffic();
    ++channel.bulk.gpu.traffic->links;
  }
  return *channel.bulk.gpu.traffic;
}

void on_want(Engine& engine, Channel& channel, const wire::Want& want) {
  rail::GpuPath* const path = channel.stream.primary != nullptr ? gpu_path_of(channel) : nullptr;
  require(path != nullptr && path->same_user(), "it wants a handle that it cannot have");
  auto [status, allocation, send] = find_wanted(engine, channel, want);
  device::Export made;
  if (status == Status::ok) {
    require(allocation.sharing != device::Sharing::none && want.from < allocation.bytes,
            "it wants a handle that there cannot be");
    status = on_gpu(engine, [&, &wanted = allocation](device::Copier& copier) {
      made = copier.export_from(wanted, want.from);
    });
  }
  if (status == Status::bad_address && send != nullptr) send->failure = status;
  std::uint64_t passed = 0;
  while (passed < made.files.size() && path->pass(made.files[passed])) ++passed;
  if (passed < made.files.size()) status = Status::out_of_resources;
  const ConstBytes tail =
      made.files.empty() ? ConstBytes(made.handle) : std::as_bytes(std::span(made.lengths));
  post_frame(engine, channel, wire::Grant{.verdict = wire::verdict_of(status), .pieces = passed},
             tail.size(), [&](std::byte* to) { copy_bytes(to, tail.data(), tail.size()); });
}

void on_grant(Engine& engine, Channel& channel, const wire::Grant& grant, ConstBytes tail) {
  require(channel.bulk.gpu.opening != nullptr, "it granted a handle that was not wanted");
  std::unique_ptr<Opening> taken = std::move(channel.bulk.gpu.opening);
  Opening& opening = *taken;
  const device::Export given = read_grant(*gpu_path_of(channel), opening, grant, tail);
  engine.schedule(channel);
  if (const Status verdict = wire::status_of(grant.verdict); verdict != Status::ok) {
    return note_refusal(engine, channel, opening, verdict,
                        fmt::format("the peer could not export it: {}", to_string(verdict)));
  }
  device::Copier& copier = *engine.options.copier;
  const device::HandleCache::Name& name = opening.name;
  std::unique_ptr<device::Mapping> mapping;
  try {
    if (!opening.importer) {
      opening.importer = copier.begin_import(static_cast<device::Sharing>(name.allocation.kind),
                                             name.allocation.length, name.device);
    }
    mapping = opening.importer->add(given);
  } catch (const Error& error) {
    return note_refusal(engine, channel, opening, error.status(),
                        fmt::format("the peer's memory cannot be mapped: {}", error.what()));
  }
  GpuSide* const asker = find_asker(engine, opening);
  if (asker == nullptr) return;  // its region may have been revoked, and swept, meanwhile
  if (!mapping) {
    opening.want.from = opening.importer->mapped_bytes();
    post_frame(engine, channel, opening.want);
    channel.bulk.gpu.opening = std::move(taken);
    return;
  }
  Unmapped* const unmapped = channel.bulk.gpu.unmapped.get();
  if (unmapped != nullptr && unmapped->theirs == name.allocation) unmapped->theirs = {};
  asker->wanted = {};
  asker->holds.push_back(copier.handles().add(name, std::move(mapping)));
  sweep_soon(engine, channel);
}

void watch_region(Engine& engine, Channel& channel,
                  const std::shared_ptr<const memory::RegionDescriptor>& descriptor) {
  channel.bulk.gpu.regions.try_emplace(descriptor->key_digest, descriptor);
  sweep_soon(engine, channel);
}

void sweep_mappings(Engine& engine, Channel& channel) {
  GpuChannel& state = channel.bulk.gpu;
  if (state.sweep_at > engine.now) return engine.wake(channel, state.sweep_at);
  state.sweep_at = never;
  device::HandleCache& cache = engine.options.copier->handles();
  std::erase_if(state.regions, [&](const auto& entry) {
    if (gpu_path_of(channel)->look(*entry.second) != rail::CopyResult::stale) return false;
    for (const wire::RailKey& allocation : entry.second->gpu_keys) {
      cache.forget(state.owner, allocation);
    }
    return true;
  });
  if (cache.expire(state.owner, engine.now) || !state.regions.empty()) sweep_soon(engine, channel);
}

void forget_mappings(Engine& engine, Channel& channel) noexcept {
  GpuChannel& state = channel.bulk.gpu;
  state.opening.reset();
  if (state.owner != 0) engine.options.copier->handles().forget(state.owner);
  if (state.traffic != nullptr) --state.traffic->links;
}

void note_unmapped(Channel& channel, const wire::RailKey& allocation) {
  unmapped_of(channel).ours = allocation;
}

void note_mapped(Channel& channel, const wire::RailKey& allocation) noexcept {
  Unmapped* const unmapped = channel.bulk.gpu.unmapped.get();
  if (unmapped != nullptr && unmapped->ours == allocation) unmapped->ours = {};
}

}  // namespace polyrail::engine
