#include "engine/rma/target.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/staging.h"
#include "engine/core/protocol.h"
#include "engine/core/regions.h"
#include "engine/rma/assist.h"
#include "engine/rma/notifications.h"
#include "engine/rma/request.h"
#include "engine/rma/revocation.h"
#include "engine/rma/write_lease.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

bool admits_chunk(Engine& engine, const Op& op) {
  return may_writes_land(engine, *op.channel) &&
         (!op.transfer->claims || op.transfer->claims->enter());
}

constexpr Protocol target_protocol{
    .admits_chunk = admits_chunk,
    .landed = [](Engine& engine, Op& op) { end_serving(engine, op, Status::ok); },
    .fail = end_serving};

// A request that has been read, and found possible.
struct RmaRequest {
  explicit RmaRequest(const wire::RmaHeader& given) noexcept : head(given) {}

  wire::RmaHeader head;
  memory::Layout layout;
  ConstBytes rest;
  std::optional<wire::Ticket> ticket;

  [[nodiscard]] bool is_inline() const { return head.has(wire::request_flag::inline_payload); }
  [[nodiscard]] memory::Arithmetic arithmetic() const {
    return {.op = AtomicOp{head.atomic_op}, .type = AtomicType{head.atomic_type}};
  }
  [[nodiscard]] std::optional<std::uint64_t> notification() const {
    return head.has(wire::request_flag::notify) ? std::optional(head.notification) : std::nullopt;
  }
};

void read_request(RmaRequest& request, ConstBytes tail) {
  const wire::Verb verb = request.head.verb;
  require(
      verb < wire::Verb::atomic || (verb == wire::Verb::atomic && request.arithmetic().is_known()),
      "it asked for an unknown operation");
  wire::Reader reader(tail);
  require(request.layout.decode(reader), "it sent an impossible layout");
  request.rest = reader.rest();
  if (request.head.has(wire::request_flag::ticket))
    request.ticket = read_body<wire::Ticket>(std::exchange(request.rest, {}));
  const std::uint64_t bytes = request.layout.bytes;
  bool fits =
      request.rest.empty() && (request.is_inline() ? bytes <= wire::max_inline_reply : bytes != 0);
  if (verb == wire::Verb::atomic) {
    fits =
        bytes <= max_atomic_bytes && request.rest.size() == bytes * request.arithmetic().inputs();
  } else if (verb == wire::Verb::write && request.is_inline()) {
    fits = request.rest.size() == bytes;
  }
  require(fits, "it sent a request whose payload does not fit its layout");
}

void answer_request(Engine& engine, Channel& channel, std::uint64_t request, Status status) {
  post_frame(engine, channel,
             wire::Answer{.request = request, .verdict = wire::verdict_of(status)});
}

void announce(Engine& engine, Channel& channel, const memory::LocalRegion& region,
              std::optional<std::uint64_t> notification, std::uint64_t bytes) {
  if (!notification) return;
  deliver_notification(engine, channel,
                       notification_of(*notification, region.descriptor.key.id, bytes));
}

void apply_request(const RmaRequest& request, memory::Space space, std::byte* previous) noexcept {
  const ConstBytes expected = request.rest.last(request.rest.size() / 2);  // if it compares
  memory::Operands operands{
      .given = request.rest.data(), .expected = expected.data(), .previous = previous};
  memory::for_each_run(request.layout, space, 0, request.layout.bytes,
                       [&](Bytes run) { memory::apply(request.arithmetic(), run, operands); });
}

// Carries out a write, or fetches the payload of a read.
[[gnu::noinline]] Status stage_request(Engine& engine, const RmaRequest& request,
                                       const memory::LocalRegion& region,
                                       std::vector<std::byte>& fetched) noexcept {
  return on_gpu(engine, [&](device::Copier& copier) {
    verify_region(copier, region, request.layout);
    engine.scratch.clear();
    memory::for_each_run(request.layout, region.descriptor.parts, 0, request.layout.bytes,
                         [&](Bytes run) { engine.scratch.push_back(run); });
    if (request.head.verb == wire::Verb::write)
      return copy_in(engine, *region.placement, request.rest.data());
    fetched.resize(request.layout.bytes);
    copy_out(engine, *region.placement, fetched.data());
  });
}

void serve_at_once(Engine& engine, Channel& channel, const RmaRequest& request,
                   memory::LocalRegion& region) {
  memory::Lease lease;
  if (!lease.take(region))
    return answer_request(engine, channel, request.head.request, Status::revoked);
  std::vector<std::byte> fetched;
  if (region.placement) {
    const Status status = stage_request(engine, request, region, fetched);
    if (status != Status::ok) return answer_request(engine, channel, request.head.request, status);
  }
  const wire::Verb verb = request.head.verb;
  const memory::Space space = region.descriptor.parts;
  const std::size_t bytes = request.layout.bytes;
  const bool replies = verb != wire::Verb::write && request.is_inline();
  count_received(channel, request.rest.size());
  count_sent(channel, replies ? bytes : 0);
  post_frame(engine, channel, wire::Answer{.request = request.head.request}, replies ? bytes : 0,
             [&](std::byte* reply) {
               if (region.placement) {
                 copy_bytes(reply, fetched.data(), fetched.size());
               } else if (verb == wire::Verb::write) {
                 memory::scatter_to(request.layout, space, request.rest.data());
               } else if (verb == wire::Verb::read) {
                 memory::gather_from(request.layout, space, reply);
               } else {
                 apply_request(request, space, replies ? reply : nullptr);
               }
               // The count comes before the answer can be seen, so that the initiator never finds
               // it missing.
               region.count(verb);
             });
  announce(engine, channel, region, request.notification(), bytes);
}

[[gnu::noinline]] void begin_serving(Engine& engine, Channel& channel, RmaRequest& request,
                                     std::shared_ptr<memory::LocalRegion> region) {
  RmaChannel& state = channel.rma;
  auto rma = engine.ops.make_rma();
  rma->verb = request.head.verb;
  rma->notification = request.notification();
  rma->weight = weight_of(request.layout, 0);
  rma->here = std::move(request.layout);
  rma->space = region->descriptor.parts;
  std::unique_ptr<GpuSide> gpu = side_for({.placement = region->placement});
  rma->region = std::move(region);
  require(state.served.size() < wire::max_open_requests &&
              !state.served.contains(request.head.request) &&
              state.served_weight + rma->weight <= wire::max_open_weight,
          "it has more requests open than the limit, or two with one id");
  engine.ops.reserve();
  if (!take_lease(engine, *rma)) {
    return answer_request(engine, channel, request.head.request, Status::revoked);
  }
  // The op is listed first, so that the channel's end finds it if what follows throws.
  Op& op = engine.ops.acquire_spare();
  op.protocol = &target_protocol;
  op.state = State::serving;
  op.channel = &channel;
  op.priority = wire::priority_of(request.head.flags);
  op.remote_id = request.head.request;
  op.result.bytes = op.capacity = rma->here.bytes;
  state.served_weight += rma->weight;
  state.serving.push(op);
  op.take_rma(std::move(rma));
  op.take_gpu(std::move(gpu));
  state.served.emplace(op.remote_id, &op);
  engine.ops.need_transfer(op);
  if (op.rma->verb == wire::Verb::write) {
    if (request.ticket) op.transfer->claims = join_claims(channel, *request.ticket);
    require(!request.ticket || op.transfer->claims, "it sent a request with an impossible ticket");
    pull(engine, channel, op);
  } else {
    send_range(engine, channel, op, 0, op.capacity);
  }
}

Op* find_served(const Channel& channel, std::uint64_t request) {
  const auto found = channel.rma.served.find(request);
  return found != channel.rma.served.end() ? found->second : nullptr;
}

}  // namespace

[[gnu::noinline, gnu::flatten]] void on_request(Engine& engine, Channel& channel, ConstBytes body) {
  engine.demanded = true;
  const auto header = read_body<wire::RmaHeader>(body);
  RmaRequest request(header);
  read_request(request, body.subspan(sizeof header));
  auto [status, region] = find_region(engine, channel, header.region);
  if (region) {
    status =
        region->descriptor.judge(header.verb, request.layout, request.arithmetic().value_bytes(),
                                 header.verb == wire::Verb::atomic && request.is_inline());
  }
  if (status != Status::ok) {
    answer_request(engine, channel, header.request, status);
  } else if (request.is_inline() || header.verb == wire::Verb::atomic) {
    serve_at_once(engine, channel, request, *region);
  } else {
    begin_serving(engine, channel, request, region);
  }
}

void on_finish(Engine& engine, Channel& channel, const wire::Finish& finish) {
  Op* const op = find_served(channel, finish.request);
  if (op == nullptr) return;  // our answer crossed it
  const bool landed = wire::status_of(finish.verdict) == Status::ok;
  require(!landed || op->rma->verb == wire::Verb::read, "it finished a write that is not whole");
  end_serving(engine, *op, landed ? Status::ok : Status::cancelled);
}

void on_repeat(Engine& engine, Channel& channel, const wire::Repeat& repeat) {
  Op* const op = find_served(channel, repeat.request);
  if (op == nullptr) return;
  require(op->rma->verb == wire::Verb::read, "it asked to repeat what is no read");
  send_range(engine, channel, *op, repeat.from, op->capacity);
}

void end_serving(Engine& engine, Op& op, Status status) noexcept {
  Channel& channel = *op.channel;
  const RmaOp& rma = *op.rma;
  leave<Owned>(op);
  channel.rma.served.erase(op.remote_id);
  channel.rma.served_weight -= rma.weight;
  withdraw_from_links(channel, op);
  if (status == Status::ok) rma.region->count(rma.verb);
  if (!channel.ended) {
    confined(engine, channel, [&] {
      answer_request(engine, channel, op.remote_id, status);
      if (status == Status::ok)
        announce(engine, channel, *rma.region, rma.notification, op.capacity);
    });
  }
  engine.ops.release(op);
}

void stop_serving(Engine& engine, Channel& channel) noexcept {
  RmaChannel& state = channel.rma;
  while (!state.serving.empty()) end_serving(engine, *state.serving.first(), Status::peer_closed);
  while (!state.assisting.empty()) end_assist(engine, *state.assisting.first());
}

void pull_writes_again(Engine& engine, Channel& channel) {
  channel.rma.serving.for_each([&](Op& write) {
    if (write.transfer->pulled) pull(engine, channel, write);
  });
}

}  // namespace polyrail::engine
