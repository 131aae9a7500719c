// The public calls of an endpoint: each checks its arguments, takes a turn and calls the engine.
#include <polyrail/endpoint.h>

#include <algorithm>
#include <new>

#include "engine/cancelling.h"
#include "engine/closing.h"
#include "engine/completions.h"
#include "engine/dialling.h"
#include "engine/express.h"
#include "engine/receiving.h"
#include "engine/sending.h"
#include "runtime/driver.h"

namespace polyrail {
namespace {

namespace express = engine::express;
using engine::Engine;
using engine::Obstacle;
using express::Frames;
using runtime::Driver;

template <typename Result>
Result failure(Status status) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return status;
  } else {
    return {.status = status};
  }
}

// Runs a data-path call in a turn, and sends what it has queued.
template <typename Call>
auto in_turn(Driver& driver, Call call) noexcept {
  using Result = decltype(call(driver.engine));
  const Driver::Turn turn(driver);
  if (turn.status() != Status::ok) [[unlikely]]
    return failure<Result>(turn.status());
  try {
    const Result result = call(driver.engine);
    driver.engine.settle();
    return result;
  } catch (const std::bad_alloc&) {
    return failure<Result>(Status::out_of_resources);
  }
}

bool is_valid(ConstBytes buffer) noexcept {
  return (buffer.data() != nullptr || buffer.empty()) && buffer.size() <= PTRDIFF_MAX;
}

template <typename Part>
bool is_valid(std::span<const Part> parts) noexcept {
  if (parts.size() > max_parts) return false;
  std::size_t total = 0;
  return std::ranges::all_of(parts, [&](ConstBytes part) {
    return is_valid(part) && (total += part.size()) <= PTRDIFF_MAX;
  });
}

// A value from a later release must not be taken for one of ours.
bool is_valid(const SendOptions& options) noexcept {
  return options.level <= Level::matched && options.memory <= MemoryKind::host;
}

bool is_plain(ConstBytes buffer, const SendOptions& options) noexcept {
  return is_valid(buffer) && options.level == Level::reusable && options.memory <= MemoryKind::host;
}

// The engine keeps one kind of buffer, and never writes to a send's.
Bytes unconst(ConstBytes buffer) noexcept {
  return {const_cast<std::byte*>(buffer.data()), buffer.size()};  // NOLINT(*-const-cast)
}

// A sender that never polls would not see its credit come back, so it gets a pass here.
[[gnu::noinline]] Obstacle retry_after_pass(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                            const SendOptions& options) {
  driver.pass(1);
  driver.engine.ops.reserve();  // the pass may have used what send() had set aside
  return engine::send_at_once(driver.engine, to, tag, buffer, options);
}

Obstacle send_at_once(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                      const SendOptions& options) {
  const Obstacle obstacle = engine::send_at_once(driver.engine, to, tag, buffer, options);
  if (obstacle != Obstacle::no_credit) [[likely]]
    return obstacle;
  return retry_after_pass(driver, to, tag, buffer, options);
}

template <typename Source>
Request post(Driver& driver, bool valid, const ReceiveOptions& options, Source source) noexcept {
  if (!valid || options.memory > MemoryKind::host) return {.status = Status::invalid_argument};
  return in_turn(driver, source);
}

// The four calls that follow are what their namesakes do when the express path does not apply.

[[gnu::noinline]] Request send_any(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                   const SendOptions& options) noexcept {
  if (!is_valid(buffer) || !is_valid(options)) return {.status = Status::invalid_argument};
  return in_turn(driver, [&](Engine& engine) -> Request {
    // The op for the completion is made ready first, but filled in once the message is on its way.
    if (options.level == Level::reusable && (options.silent || engine.reserve_op()) &&
        send_at_once(driver, to, tag, buffer, options) == Obstacle::none) {
      return engine::complete_sent(engine, to, tag, buffer.size(), options);
    }
    const Bytes part = unconst(buffer);
    return engine::queue_send(engine, to, tag, {&part, 1}, options);
  });
}

[[gnu::noinline]] Status inject_any(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                    const SendOptions& options) noexcept {
  if (!is_plain(buffer, options) || buffer.size() > max_inject_bytes)
    return Status::invalid_argument;
  return in_turn(driver, [&](Engine& engine) {
    const Obstacle obstacle = send_at_once(driver, to, tag, buffer, options);
    if (obstacle == Obstacle::none) return Status::ok;
    if (obstacle == Obstacle::no_room) return Status::busy;
    return engine::queue_inject(engine, to, tag, buffer, options);
  });
}

[[gnu::noinline]] Request receive_any(Driver& driver, Peer from, Tag tag, Bytes buffer,
                                      const ReceiveOptions& options) noexcept {
  return post(driver, is_valid(buffer), options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, {.buffer = buffer}, options);
  });
}

[[gnu::noinline]] Batch wait_any(Driver& driver, std::span<Completion> completions,
                                 Duration timeout) noexcept {
  if (completions.empty()) return {.status = Status::invalid_argument};
  std::uint32_t count = 0;
  const auto ready = [&] {
    if (driver.engine.has_news()) count = engine::close_tray(driver.engine);
    return count != 0;
  };
  const Status status = driver.wait_until(ready, timeout, completions);
  return {.first = completions.data(), .count = count, .status = status};
}

// Ends a turn in which a message has left by an express path.
template <typename Result>
[[gnu::noinline]] Result wake_and_leave(Driver& driver, engine::Channel& channel,
                                        Result result) noexcept {
  channel.primary->ring_doorbell();
  driver.leave_gate();
  return result;
}

template <Frames Kind, auto Otherwise>
[[gnu::always_inline]] inline Request express_send(Driver& driver, Peer to, Tag tag,
                                                   ConstBytes buffer,
                                                   const SendOptions& options) noexcept {
  if (is_plain(buffer, options) && driver.enter_gate()) [[likely]] {
    Engine& engine = driver.engine;
    if (auto* const channel = express::has_op(engine)
                                  ? express::send<Kind>(engine, to, tag, buffer, options)
                                  : nullptr) [[likely]] {
      const Request request = engine::complete_sent(engine, to, tag, buffer.size(), options);
      if (express::peer_sleeps(*channel)) [[unlikely]]
        return wake_and_leave(driver, *channel, request);
      driver.leave_gate();
      return request;
    }
    driver.leave_gate();
  }
  return Otherwise(driver, to, tag, buffer, options);
}

template <Frames Kind, auto Otherwise>
[[gnu::always_inline]] inline Status express_inject(Driver& driver, Peer to, Tag tag,
                                                    ConstBytes buffer,
                                                    const SendOptions& options) noexcept {
  if (buffer.size() <= max_inject_bytes && is_plain(buffer, options) && driver.enter_gate())
      [[likely]] {
    if (auto* const channel = express::send<Kind>(driver.engine, to, tag, buffer, options))
        [[likely]] {
      if (express::peer_sleeps(*channel)) [[unlikely]]
        return wake_and_leave(driver, *channel, Status::ok);
      driver.leave_gate();
      return Status::ok;
    }
    driver.leave_gate();
  }
  return Otherwise(driver, to, tag, buffer, options);
}

[[gnu::noinline]] Request send_at_length(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                         const SendOptions& options) noexcept {
  return express_send<Frames::any, send_any>(driver, to, tag, buffer, options);
}

[[gnu::noinline]] Status inject_at_length(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                          const SendOptions& options) noexcept {
  return express_inject<Frames::any, inject_any>(driver, to, tag, buffer, options);
}

}  // namespace

Endpoint::Endpoint(const Context& context, const EndpointOptions& options) {
  runtime::require_own(context.host_->birth);
  driver_ = std::make_unique<Driver>(context.host_, options);
}

// In a child, the driver's locks and memory are as some other thread left them. They are not
// touched.
Endpoint::~Endpoint() {
  if (driver_ && driver_->birth().inherited()) std::ignore = driver_.release();
}

Endpoint::Endpoint(Endpoint&& other) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint old(std::move(other));
  driver_.swap(old.driver_);
  return *this;
}

Address Endpoint::address() const {
  runtime::require_own(driver_->birth());
  return Address::from_bytes(wire::encode(driver_->engine.options.card));
}

Peer Endpoint::add_peer(const Address& address) {
  runtime::require_own(driver_->birth());
  const Driver::Turn turn(*driver_);
  if (turn.status() != Status::ok) throw Error(turn.status(), "the endpoint is closed");
  return engine::add_peer(driver_->engine, address.bytes());
}

Status Endpoint::remove_peer(Peer peer) noexcept {
  return in_turn(*driver_, [&](Engine& engine) { return engine::remove_peer(engine, peer); });
}

PeerInfo Endpoint::peer_info(Peer peer) const {
  runtime::require_own(driver_->birth());
  const Driver::Turn turn(*driver_);
  const engine::PeerRecord* const record = driver_->engine.peers.find(peer);
  if (record == nullptr || record->standing == engine::Standing::vacant) {
    throw Error(Status::unknown_peer, "the peer was removed, or belongs to another endpoint");
  }
  return {.address = Address::from_bytes(record->address),
          .status = record->status,
          .detail = record->detail ? *record->detail : std::string()};
}

Request Endpoint::send(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  return express_send<Frames::short_only, send_at_length>(*driver_, to, tag, buffer, options);
}

Request Endpoint::send_parts(Peer to, Tag tag, std::span<const ConstBytes> parts,
                             const SendOptions& options) noexcept {
  if (!is_valid(parts) || !is_valid(options)) return {.status = Status::invalid_argument};
  return in_turn(*driver_, [&](Engine& engine) {
    engine.scratch.resize(parts.size());
    std::ranges::transform(parts, engine.scratch.begin(), unconst);
    return engine::queue_send(engine, to, tag, engine.scratch, options);
  });
}

Status Endpoint::inject(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  return express_inject<Frames::short_only, inject_at_length>(*driver_, to, tag, buffer, options);
}

Request Endpoint::receive(Peer from, Tag tag, Bytes buffer,
                          const ReceiveOptions& options) noexcept {
  Driver& driver = *driver_;
  if (is_valid(buffer) && options.memory <= MemoryKind::host && driver.enter_gate()) [[likely]] {
    const std::uint64_t id = express::receive(driver.engine, from, tag, buffer, options);
    driver.leave_gate();
    if (id != 0) [[likely]]
      return {.id = id, .status = Status::ok};
  }
  return receive_any(driver, from, tag, buffer, options);
}

Request Endpoint::receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post(*driver_, is_valid(parts), options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, {.buffer = {}, .parts = parts}, options);
  });
}

Request Endpoint::receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                               const ReceiveOptions& options) noexcept {
  const engine::Target target{.buffer = buffer, .min_free = std::max<std::size_t>(min_free, 1)};
  return post(*driver_, is_valid(buffer), options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, target, options);
  });
}

Message Endpoint::peek(Peer from, Tag tag, const PeekOptions& options) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    const Message message = engine::peek(engine, from, tag, options);
    if (message.status != Status::not_found || !driver_->pass(engine::any_number)) return message;
    return engine::peek(engine, from, tag, options);
  });
}

Request Endpoint::receive(Claim claim, Bytes buffer, const ReceiveOptions& options) noexcept {
  return post(*driver_, is_valid(buffer), options, [&](Engine& engine) {
    return engine::receive_claimed(engine, claim, {.buffer = buffer}, options);
  });
}

Request Endpoint::receive_parts(Claim claim, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post(*driver_, is_valid(parts), options, [&](Engine& engine) {
    return engine::receive_claimed(engine, claim, {.buffer = {}, .parts = parts}, options);
  });
}

Status Endpoint::discard(Claim claim) noexcept {
  return in_turn(*driver_, [&](Engine& engine) { return engine::discard(engine, claim); });
}

Status Endpoint::cancel(Request request, const CancelOptions& options) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    engine::Op* const op = engine::find_request(engine, request.id);
    return op != nullptr ? engine::cancel(engine, *op, options.force) : Status::not_found;
  });
}

Batch Endpoint::poll(std::span<Completion> completions) noexcept {
  const Driver::Turn turn(*driver_);
  if (turn.status() == Status::forked) [[unlikely]]
    return {.status = Status::forked};
  engine::open_tray(driver_->engine, completions);
  driver_->pass(completions.size());
  Batch batch{.first = completions.data(), .count = engine::close_tray(driver_->engine)};
  if (turn.locked() && driver_->is_over() && batch.empty()) batch.status = Status::closed;
  return batch;
}

Batch Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) noexcept {
  Driver& driver = *driver_;
  // The first microsecond or two need no clock, whatever the timeout.
  if (timeout > Duration::zero() && driver.enter_gate()) [[likely]] {
    engine::open_tray(driver.engine, completions);
    for (int i = 0; i < runtime::passes_between_clock_reads; ++i) {
      if (driver.pass(completions.size()) || driver.engine.has_news()) break;
    }
    const std::uint32_t count = engine::close_tray(driver.engine);
    driver.leave_gate();
    if (count != 0) [[likely]]
      return {.first = completions.data(), .count = count};
  }
  return wait_any(driver, completions, timeout);
}

Completion Endpoint::wait(Request request, std::chrono::nanoseconds timeout) noexcept {
  Completion completion{.status = request.status};
  if (!request) return completion;
  Engine& engine = driver_->engine;
  const auto ready = [&] {
    engine::Op* const op = engine::find_request(engine, request.id);
    if (op != nullptr && !engine::has_completion(*op)) return false;
    completion.status = Status::not_found;
    if (op != nullptr) engine::take_completion(engine, *op, completion);
    return true;
  };
  // With no pass for one that is complete, a loop of sends and waits can still be batched.
  if (const Driver::Turn turn(*driver_); turn.status() != Status::forked && ready()) {
    return completion;
  }
  const Status status = driver_->wait_until(ready, timeout);
  if (status != Status::ok) completion.status = status;
  return completion;
}

int Endpoint::descriptor() { return driver_->descriptor(); }

Status Endpoint::arm() noexcept { return driver_->arm(); }

std::vector<RailTraffic> Endpoint::traffic() const {
  runtime::require_own(driver_->birth());
  const Driver::Turn turn(*driver_);
  std::vector<RailTraffic> all;
  for (const rail::Traffic& rail : driver_->traffic()) {
    all.push_back({.name = rail.name,
                   .links = rail.links,
                   .bytes_sent = rail.sent,
                   .bytes_received = rail.received,
                   .bytes_direct = rail.direct});
  }
  return all;
}

CloseReport Endpoint::close(std::chrono::nanoseconds timeout) noexcept {
  return driver_->close(timeout);
}

}  // namespace polyrail
