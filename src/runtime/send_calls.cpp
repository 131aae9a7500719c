// An endpoint's calls that send. Each tries the express path for one line, then for any length, and
// then does the job in full.
#include <polyrail/endpoint.h>

#include "engine/express.h"
#include "engine/sending.h"
#include "engine/staging.h"
#include "runtime/buffers.h"

namespace polyrail {
namespace {

namespace express = engine::express;
using engine::Engine;
using engine::Obstacle;
using express::Frames;
using runtime::Driver;
using runtime::in_turn;
using runtime::is_plain_host;
using runtime::is_valid;
using runtime::unconst;

// A value from a later release must not be taken for one of ours.
bool is_known(const SendOptions& options) noexcept { return options.level <= Level::matched; }

bool is_plain(ConstBytes buffer, const SendOptions& options) noexcept {
  return is_valid(buffer) && options.level == Level::reusable && is_plain_host(options);
}

// For a buffer that may be on a GPU, or wait for a stream.
Request send_examined(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                      const SendOptions& options) noexcept;
Status inject_examined(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                       const SendOptions& options) noexcept;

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

[[gnu::noinline]] Request send_any(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                   const SendOptions& options) noexcept {
  if (!is_valid(buffer) || !is_known(options)) return {.status = Status::invalid_argument};
  if (!is_plain_host(options)) [[unlikely]]
    return send_examined(driver, to, tag, buffer, options);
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
  if (!is_valid(buffer) || buffer.size() > max_inject_bytes || options.level != Level::reusable ||
      options.after) {
    return Status::invalid_argument;
  }
  if (!is_plain_host(options)) [[unlikely]]
    return inject_examined(driver, to, tag, buffer, options);
  return in_turn(driver, [&](Engine& engine) {
    const Obstacle obstacle = send_at_once(driver, to, tag, buffer, options);
    if (obstacle == Obstacle::none) return Status::ok;
    if (obstacle == Obstacle::no_room) return Status::busy;
    return engine::queue_inject(engine, to, tag, buffer, options);
  });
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
    if (auto* const channel = engine.ops.has_spare()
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

[[gnu::noinline]] Request send_examined(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                        const SendOptions& options) noexcept {
  device::Use use;
  const Status status = runtime::examine(driver, runtime::just(buffer), options, use);
  if (status != Status::ok) return {.status = status};
  if (!use) return send_at_length(driver, to, tag, buffer, runtime::as_plain_host(options));
  const Bytes part = unconst(buffer);
  return in_turn(driver, [&](Engine& engine) {
    return engine::queue_send(engine, to, tag, {&part, 1}, options, use);
  });
}

[[gnu::noinline]] Status inject_examined(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                         const SendOptions& options) noexcept {
  device::Use use;
  std::array<std::byte, max_inject_bytes> fetched;  // NOLINT(*-member-init): filled if it is used
  Status status = runtime::examine(driver, runtime::just(buffer), options, use);
  if (status == Status::ok && use.placement) {
    status = in_turn(driver, [&](Engine& engine) {
      engine.scratch.assign(1, unconst(buffer));
      return engine::on_gpu(engine, [&](device::Copier&) {
        engine::copy_out(engine, *use.placement, fetched.data());
      });
    });
    buffer = ConstBytes(fetched).first(buffer.size());
  }
  if (status != Status::ok) return status;
  return inject_at_length(driver, to, tag, buffer, runtime::as_plain_host(options));
}

}  // namespace

Request Endpoint::send(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  return express_send<Frames::short_only, send_at_length>(*driver_, to, tag, buffer, options);
}

Request Endpoint::send_parts(Peer to, Tag tag, std::span<const ConstBytes> parts,
                             const SendOptions& options) noexcept {
  if (!is_valid(parts) || !is_known(options)) return {.status = Status::invalid_argument};
  return runtime::in_turn_with(
      *driver_, parts, options, [&](Engine& engine, const device::Use& use) {
        engine.scratch.resize(parts.size());
        std::ranges::transform(parts, engine.scratch.begin(), unconst);
        return engine::queue_send(engine, to, tag, engine.scratch, options, use);
      });
}

Status Endpoint::inject(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  return express_inject<Frames::short_only, inject_at_length>(*driver_, to, tag, buffer, options);
}

}  // namespace polyrail
