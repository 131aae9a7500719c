#include "engine/tag/gpu.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/gpu_mapping.h"
#include "engine/bulk/staging.h"
#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/tag/cancel.h"
#include "engine/tag/rendezvous.h"

namespace polyrail::engine {
namespace {

// `from` is where the message lies in our address space.
Status cross_from(Engine& engine, Op& receive, std::uint64_t from) noexcept {
  GpuSide& side = *receive.gpu;
  const Status status = on_gpu(engine, [&](device::Copier& copier) {
    verify_memory(copier, receive);
    receive.slice(0, receive.result.bytes, engine.scratch);
    engine.moves.clear();
    for (const Bytes part : engine.scratch) {
      engine.moves.push_back({part.data(), memory::pointer_to(from), part.size()});
      from += part.size();
    }
    side.copies = copier.begin_merged(device::Way::across, *side.use.placement, side.near);
    side.copies->add(engine.moves, nullptr);
  });
  if (status == Status::ok) wait_for(engine, side, GpuSide::Wait::to_cross);
  return status;
}

// Gives slow_path if the message has to be staged.
Status cross_offer(Engine& engine, Channel& channel, Op& receive, const rail::GpuPath& path) {
  const std::uint64_t address = receive.transfer->offer.address;
  const wire::RailKey& allocation = receive.transfer->offer_key;
  require(allocation.covers(address, receive.result.bytes), "it made an impossible offer");
  // No mapping keeps the memory of a neighbour that has left. The end of its link ends the receive.
  if (path.same_process() && !path.is_open()) return Status::busy;
  if (waits_to_merge(engine, *receive.gpu, device::Way::across, receive.result.bytes))
    return Status::busy;
  const Status status =
      reach_allocation(engine, channel, receive, 1, allocation, {.send = receive.remote_id});
  if (status != Status::ok) return status;
  if (path.same_process()) return cross_from(engine, receive, address);
  const std::uint64_t mapped = receive.gpu->holds.front()->address + (address - allocation.base);
  return cross_from(engine, receive, mapped);
}

}  // namespace

// Memory that cannot be mapped is offered too: only the receiver knows whether that costs anything.
Offering offer_from_gpu(const Channel& channel, Op& send) noexcept {
  if (gpu_path_of(channel) == nullptr || !send.parts.empty()) return {};
  send.gpu->offered = true;
  return {.offer = {.address = memory::address_of(send.base)},
          .key = send.gpu->use.placement->allocations.front().key()};
}

bool end_offer(Engine& engine, Channel& channel, Op& send, const wire::RailKey& refused) {
  GpuSide& side = *send.gpu;
  if (!std::exchange(side.offered, false) || refused.kind == 0) return true;
  note_unmapped(channel, refused);
  const std::string_view obstacle = obstacle_to(*gpu_path_of(channel), refused);
  if (decline_crossing(engine, channel, send, obstacle.empty() ? unmapped_by_peer : obstacle)) {
    return true;
  }
  withdraw_send(engine, send, Status::slow_path);
  return false;
}

Status settle_offer(Channel& channel, const Op& send, Status answer) {
  const GpuSide& side = *send.gpu;
  if (answer != Status::ok) return side.failure != Status::ok ? side.failure : answer;
  if (side.offered) {
    count_direct(channel, gpu_traffic_of(channel), send.capacity, 0);
    note_mapped(channel, side.use.placement->allocations.front().key());
  }
  return answer;
}

Status begin_when_ready(Engine& engine, Op& receive) {
  if (const Status status = pass_stream(engine, receive); status != Status::ok) return status;
  Channel& channel = *receive.channel;
  const Transfer& transfer = *receive.transfer;
  if (!receive.gpu) {
    fetch_payload(engine, channel, receive, transfer.offer, transfer.offer_key);
    return Status::ok;
  }
  const rail::GpuPath* const path =
      channel.stream.primary != nullptr ? gpu_path_of(channel) : nullptr;
  if (path != nullptr && wire::rail_key::is_gpu(transfer.offer_key.kind)) {
    const Status status = cross_offer(engine, channel, receive, *path);
    if (status != Status::slow_path || receive.gpu->refusal.empty() ||
        !decline_crossing(engine, channel, receive, receive.gpu->refusal)) {
      return status;
    }
  }
  pull(engine, channel, receive);
  return Status::ok;
}

void end_crossed_receive(Engine& engine, Op& receive) {
  count_direct(*receive.channel, gpu_traffic_of(*receive.channel), 0, receive.result.bytes);
  end_receive(engine, receive, status_when_whole(receive));
}

}  // namespace polyrail::engine
