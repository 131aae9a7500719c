#include "engine/tag/gpu_eager.h"

#include "engine/bulk/staging.h"
#include "engine/core/completions.h"
#include "engine/tag/delivery.h"
#include "engine/tag/rendezvous.h"

namespace polyrail::engine {
namespace {

// A send that follows no other this closely waits for its copy, which takes about 7 us. It then
// leaves during its own call, as one from host memory would.
constexpr Duration burst_gap = std::chrono::microseconds(20);
constexpr std::size_t most_fetched_together = 256;

// Starts the copies of the backlog's first sends, for as far as they can all be eager. Only the
// first send's failure is given; a later one meets its own again in its turn.
Status start_fetching(Engine& engine, const Channel& channel, Op& first) noexcept {
  const device::Merging merging(*engine.options.copier);
  std::uint32_t cost = 0;
  Op* send = &first;
  for (std::size_t count = 0; count < most_fetched_together; ++count) {
    if (send == nullptr || send->capacity > channel.stream.eager_limit) break;
    cost += wire::credit_cost(send->capacity);
    if (!channel.stream.send_credit.covers(cost) || pass_stream(engine, *send) != Status::ok) break;
    if (send->gpu && !send->gpu->copies) {
      const Status status = on_gpu(engine, [&](device::Copier&) { start_copy_out(engine, *send); });
      if (status != Status::ok) return send == &first ? status : Status::ok;
    }
    send = channel.tag.backlog.next(*send);
  }
  return Status::ok;
}

void become_host_send(Op& send) {
  auto payload = std::make_unique_for_overwrite<std::byte[]>(send.capacity);
  copy_bytes(payload.get(), send.gpu->fetched->bytes, send.capacity);
  send.stored = std::move(payload);
  send.base = send.stored.get();
  send.parts.clear();
  send.gpu.reset();
}

enum class Haste : bool { none, at_once };

Status fill(Engine& engine, Op& receive, Haste haste) noexcept {
  std::vector<std::byte> payload = std::move(receive.gpu->payload);  // the side may not last
  if (const Status status = pass_stream(engine, receive); status != Status::ok) {
    receive.gpu->payload = std::move(payload);
    return status;
  }
  if (!receive.gpu) {
    fill_described(engine, receive, payload.data());
    return Status::ok;
  }
  GpuSide& side = *receive.gpu;
  if (!payload.empty() && haste == Haste::none &&
      waits_to_merge(engine, side, device::Way::in, payload.size())) {
    side.payload = std::move(payload);
    return Status::busy;
  }
  bool done = false;
  const Status status = on_gpu(engine, [&](device::Copier&) {
    if (!payload.empty()) {
      start_copy_in(engine, receive, payload);
      await_copies(engine);
    }
    if (side.copies && haste == Haste::at_once) side.copies->wait();
    done = !side.copies || side.copies->done();
  });
  if (status != Status::ok) return status;
  if (!done) return Status::busy;
  complete(engine, receive, status_when_whole(receive));
  return Status::ok;
}

}  // namespace

Status prepare_gpu_send(Engine& engine, Channel& channel, Op& send) noexcept {
  Status status = pass_stream(engine, send);
  if (status != Status::ok || !send.gpu) return status;
  const bool starts = !send.gpu->copies;
  if (starts) status = start_fetching(engine, channel, send);
  if (status != Status::ok || !send.gpu->copies) return status;
  Time& fetched_at = channel.bulk.gpu.fetched_at;
  const bool alone = starts && channel.tag.backlog_size == 1 &&
                     engine.options.precise_clock() - fetched_at > burst_gap;
  status = on_gpu(engine, [&](device::Copier&) {
    if (alone || engine.tag.hurries_gpu_sends) send.gpu->copies->wait();
    if (send.gpu->copies->done()) become_host_send(send);
  });
  if (status != Status::ok) return status;
  if (!send.gpu) {
    if (channel.tag.backlog_size == 1) fetched_at = engine.options.precise_clock();
    return Status::ok;
  }
  starts ? await_copies(engine) : await_gpu(engine);
  return Status::busy;
}

void fill_gpu_receive(Engine& engine, Op& receive, const std::byte* payload) noexcept {
  Status status = pass_stream(engine, receive);
  const bool ready = status == Status::ok;
  if (ready && !receive.gpu) return fill_described(engine, receive, payload);
  if (ready || status == Status::busy) {
    status = on_gpu(engine, [&](device::Copier&) {
      if (ready && receive.result.bytes > device::block_bytes) {  // a stashed one is not held twice
        start_copy_in(engine, receive, {payload, receive.result.bytes});
      } else {
        receive.gpu->payload.assign(payload, payload + receive.result.bytes);
      }
      receive.protocol = &receive_protocol;
      receive.state = State::receiving;
      receive.channel = nullptr;
      wait_for(engine, *receive.gpu, GpuSide::Wait::to_fill);
    });
  }
  if (status != Status::ok) complete(engine, receive, status);
}

Status fill_when_ready(Engine& engine, Op& receive) noexcept {
  return fill(engine, receive, Haste::none);
}

bool fill_at_once(Engine& engine, Op& receive) noexcept {
  if (!receive.gpu || receive.gpu->wait != GpuSide::Wait::to_fill) return false;
  const Status status = fill(engine, receive, Haste::at_once);
  if (status != Status::ok && status != Status::busy) complete(engine, receive, status);
  return status != Status::busy;
}

HurryingGpuMessages::HurryingGpuMessages(Engine& engine) noexcept : engine_(engine) {
  engine.bulk.gpu.waiting.for_each([&](const GpuSide& side) { fill_at_once(engine, *side.op); });
  engine.tag.hurries_gpu_sends = true;
}

HurryingGpuMessages::~HurryingGpuMessages() { engine_.tag.hurries_gpu_sends = false; }

}  // namespace polyrail::engine
