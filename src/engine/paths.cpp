#include "engine/paths.h"

#include <array>

#include "engine/bulk/gpu_mapping.h"
#include "engine/bulk/select.h"
#include "engine/bulk/zcopy.h"
#include "engine/core/confine.h"
#include "engine/core/naming.h"
#include "engine/rma/gpu.h"
#include "engine/rma/imports.h"
#include "engine/rma/pointers.h"
#include "engine/rma/request.h"
#include "engine/stream/gaps.h"
#include "engine/wireup/qp_exchange.h"

namespace polyrail::engine {
namespace {

using rail::Method;

Path failed_path(const Engine& engine, Peer peer, Status status) {
  const PeerRecord* const record = engine.peers.find(peer);
  return {.status = status,
          .fallback = status == Status::slow_path,
          .reason = record != nullptr && record->detail ? detail_of(*record) : std::string()};
}

// Sets `channel` if it has a link.
Status find_link(Engine& engine, Peer peer, Channel*& channel) {
  PeerRecord* const record = engine.peers.find(peer);
  if (record == nullptr) return Status::unknown_peer;
  if (record->status != Status::ok) return tell_status(*record);
  Channel& found = need_channel(engine, *record);
  if (found.stream.primary == nullptr || awaits_introduction(found)) return Status::busy;
  channel = &found;
  return Status::ok;
}

// Does what find_link() does for the import's owner, and gives ok once the region is confirmed.
Status reach_region(Engine& engine, const Counted<Import>& import, std::uint64_t asker,
                    Channel*& channel) {
  Status status = find_link(engine, import->peer, channel);
  if (status != Status::ok) return status;
  status = Status::busy;
  // NOLINTNEXTLINE(*.NonNullParamChecker): ok comes with a channel
  confined(engine, *channel, [&] { status = confirm_region(engine, *channel, import, asker); });
  return status;
}

std::string_view words_for(Reason reason) noexcept {
  switch (reason) {
    case Reason::none:
      break;
    case Reason::we_decline:
      return "POLYRAIL_SHM_COPY is bounce";
    case Reason::peer_declines:
      return "the peer's POLYRAIL_SHM_COPY is bounce";
    case Reason::migrates:
      return "the pages of managed memory migrate, so nothing pins them";
    case Reason::needs_target:
      return "the memory is not mapped here, so the target's CPU has to apply it";
    case Reason::ring_is_cheaper:
    case Reason::no_method:
      return "at this size, the ring costs less than a direct copy";
    case Reason::knem_is_dearer:
      return "at this size, the ring costs less than registering and copying by KNEM";
    case Reason::not_mapped:
      return "the memory is not from allocate(), so it is not mapped";
    case Reason::measured:
      return "the memory is not from allocate(), so it is not mapped; chunks go "
             "instead while they measure faster";
  }
  return {};
}

Path describe_path(const Engine& engine, const Channel& channel, const Route& route,
                   bool is_inline) {
  constexpr std::array names{"mapped", "attach", "knem", "chunks"};
  const bool direct = route.method != Method::none;
  const bool fallback = route.fallback || !channel.wireup.detour.empty();
  std::string reason(words_for(route.reason));
  if (route.fallback) reason = route.path->why_refused();
  if (!channel.wireup.detour.empty()) reason = "a quicker rail failed: " + channel.wireup.detour;
  return {.status = fallback && engine.options.strict ? Status::slow_path : Status::ok,
          .rail = channel.stream.traffic->name,
          .method = !direct && is_inline ? "inline" : names[static_cast<std::size_t>(route.method)],
          .direct = direct,
          .fallback = fallback,
          .reason = std::move(reason)};
}

// `copied` is how the payload goes if it is not lent. Whether memory can be pinned shows only when
// it is, so that is told from the last transfer.
Path describe_rdma_path(const Engine& engine, const Channel& channel, Path copied, bool worth) {
  if (!channel.stream.primary->traits.lends || copied.fallback || copied.method == "inline")
    return copied;
  const rail::Lender* const lender = channel.stream.primary->lender;
  const bool refuses = lender != nullptr && !lender->refusal().empty();
  const std::string_view refusal = refuses ? lender->refusal() : channel.bulk.unpinned;
  if (lender == nullptr) {
    copied.reason = "POLYRAIL_RDMA is off on one side, or a device has no RDMA reads";
  } else if (!worth) {
    copied.reason = "at this size, or in such small pieces, copying costs less than RDMA";
  } else if (refusal.empty()) {
    return {.rail = copied.rail, .method = "rdma", .direct = true};
  } else {
    copied.status = engine.options.strict ? Status::slow_path : Status::ok;
    copied.fallback = true;
    copied.reason = refusal;
  }
  return copied;
}

// `refusal` is why a copy between the GPUs is refused, and `choice` why it is not even tried.
Path describe_gpu_path(const Engine& engine, const Channel& channel, std::string_view choice,
                       std::string_view refusal) {
  if (gpu_path_of(channel) == nullptr) {
    choice = channel.stream.lossless ? "POLYRAIL_RAILS leaves cuda_ipc out on one side"
                                     : "cuda_ipc needs a peer that is reached by shared memory";
  }
  if (choice.empty() && refusal.empty())
    return {.rail = "cuda_ipc", .method = "ipc", .direct = true};
  const bool fallback = choice.empty() || !channel.wireup.detour.empty();
  return {.status = fallback && engine.options.strict ? Status::slow_path : Status::ok,
          .rail = channel.stream.traffic->name,
          .method = "staged",
          .fallback = fallback,
          .reason = !channel.wireup.detour.empty()
                        ? "a quicker rail failed: " + channel.wireup.detour
                        : std::string(choice.empty() ? refusal : choice)};
}

Path path_from_gpu(const Engine& engine, const Channel& channel, const wire::RailKey& allocation,
                   bool eager) {
  const rail::GpuPath* const gpus = gpu_path_of(channel);
  std::string_view refusal = gpus != nullptr ? obstacle_to(*gpus, allocation) : "";
  const Unmapped* const unmapped = channel.bulk.gpu.unmapped.get();
  if (refusal.empty() && unmapped != nullptr && allocation == unmapped->ours)
    refusal = unmapped_by_peer;
  return describe_gpu_path(engine, channel,
                           eager ? "a message of this size travels in one frame" : "", refusal);
}

Path path_with_gpu(const Engine& engine, const Channel& channel, const Import& import,
                   MemoryKind ours) {
  if (ours == MemoryKind::host || !may_cross(channel, import)) {
    return describe_gpu_path(engine, channel, "cuda_ipc needs GPU memory on both sides", "");
  }
  return describe_gpu_path(engine, channel, "", obstacle_to_region(channel, *import.descriptor));
}

}  // namespace

Path path_of_message(Engine& engine, Peer to, ConstBytes buffer,
                     const device::Placement* placement) {
  Channel* channel = nullptr;
  if (const Status status = find_link(engine, to, channel); channel == nullptr) {
    return failed_path(engine, to, status);
  }
  const bool eager = buffer.size() <= channel->stream.eager_limit;
  const bool worth = !eager && is_worth_lending(buffer.size(), 1, placement != nullptr);
  if (placement != nullptr) {
    return describe_rdma_path(
        engine, *channel,
        path_from_gpu(engine, *channel, placement->allocations.front().key(), eager), worth);
  }
  const bool migrates =
      !eager && engine.options.copier != nullptr && engine.options.copier->migrates(buffer);
  const Route route = select(*channel, {.kind = TransferShape::Kind::message,
                                        .bytes = buffer.size(),
                                        .migrates = migrates,
                                        .buffer = buffer.data()});
  Path path = describe_path(engine, *channel, route, eager);
  if (route.reason == Reason::migrates) return path;
  return describe_rdma_path(engine, *channel, std::move(path), worth);
}

Path path_of_rma(Engine& engine, Remote remote, wire::Verb verb, std::uint64_t bytes,
                 std::uint64_t pieces, std::uint64_t asker, MemoryKind ours) {
  const Counted<Import> found = engine.rma.imports.share(remote);
  if (!found) return {.status = Status::unknown_region};
  const Import& import = *found;
  Channel* channel = nullptr;
  Status status = reach_region(engine, found, asker, channel);
  if (status == Status::ok && !import.descriptor->permits(verb)) status = Status::access_denied;
  if (status != Status::ok) return failed_path(engine, import.peer, status);
  if (ours == MemoryKind::cuda || import.descriptor->on_gpu) {
    if (verb != wire::Verb::atomic) {
      return describe_rdma_path(engine, *channel, path_with_gpu(engine, *channel, import, ours),
                                is_worth_lending(bytes, pieces, true));
    }
    return {.status = Status::unsupported, .reason = "atomics need host memory on both sides"};
  }
  const std::size_t layout_bytes = memory::Layout().encoded_bytes() + (pieces > 1 ? 4 * pieces : 0);
  const bool is_inline = travels_inline(*channel, verb, bytes, layout_bytes);
  const Route route = route_for(*channel, import, verb, bytes, pieces);
  Path path = describe_path(engine, *channel, route, is_inline);
  if (route.reason == Reason::migrates) return path;
  return describe_rdma_path(engine, *channel, std::move(path),
                            is_worth_lending(bytes, pieces, false));
}

Status find_pointer(Engine& engine, Remote remote, std::uint64_t at, std::uint64_t asker,
                    std::byte*& pointer) {
  const Counted<Import> import = engine.rma.imports.share(remote);
  if (!import) return Status::unknown_region;
  if (!may_have_pointers(engine, *import)) return Status::unsupported;
  // Null says nothing of a gap in the peer's stream, so it must not count as the news of one.
  const PeerRecord* const owner = engine.peers.find(import->peer);
  if (owner != nullptr && owner->status != Status::ok) return owner->status;
  Channel* channel = nullptr;
  const Status status = reach_region(engine, import, asker, channel);
  if (status == Status::ok) pointer = point_into(engine, *import, at);
  return status;
}

}  // namespace polyrail::engine
