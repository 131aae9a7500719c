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

bool is_known(const SendOptions& options) noexcept { return options.level <= Level::matched; }

[[gnu::always_inline]] inline bool is_plain(ConstBytes buffer,
                                            const SendOptions& options) noexcept {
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

// The express paths serve send() and inject() alike.
template <typename Result>
[[gnu::always_inline]] inline bool can_conclude(const Engine& engine) noexcept {
  return std::is_same_v<Result, Status> || engine.ops.has_spare();
}

template <typename Result>
[[gnu::always_inline]] inline Result conclude(Engine& engine, Peer to, Tag tag, std::size_t size,
                                              const SendOptions& options) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return Status::ok;
  } else {
    return engine::complete_sent(engine, to, tag, size, options);
  }
}

template <typename Result>
[[gnu::always_inline]] inline Result in_full(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                             const SendOptions& options) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return inject_any(driver, to, tag, buffer, options);
  } else {
    return send_any(driver, to, tag, buffer, options);
  }
}

template <typename Result>
Result at_length(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                 const SendOptions& options) noexcept;

// The first try while the last message went by RDMA.
template <typename Result, bool HasData = false>
[[gnu::noinline, gnu::flatten]] Result by_rdma(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                               const SendOptions& options) noexcept {
  if (!HasData && options.has_data) return by_rdma<Result, true>(driver, to, tag, buffer, options);
  if (buffer.size() <= short_copy_bytes && is_plain(buffer, options) && driver.enter_gate())
      [[likely]] {
    Engine& engine = driver.engine;
    engine::Channel* const channel = engine.peers.find_channel(to);
    if (channel == nullptr || !channel->by_rdma) [[unlikely]] {
      driver.expect_rdma(false);
    } else if (can_conclude<Result>(engine) &&
               express::send_by_rdma<HasData>(engine, *channel, tag, buffer, options)) [[likely]] {
      const auto result = conclude<Result>(engine, to, tag, buffer.size(), options);
      driver.end_gate_turn();
      return result;
    }
    driver.leave_gate();
  }
  return at_length<Result>(driver, to, tag, buffer, options);
}

template <typename Result, Frames Kind>
[[gnu::always_inline]] inline Result express_send(Driver& driver, Peer to, Tag tag,
                                                  ConstBytes buffer,
                                                  const SendOptions& options) noexcept {
  const bool fits = !std::is_same_v<Result, Status> || buffer.size() <= max_inject_bytes;
  if (fits && is_plain(buffer, options) && driver.enter_gate()) [[likely]] {
    Engine& engine = driver.engine;
    engine::Channel* const channel = engine.peers.find_channel(to);
    if (channel != nullptr && can_conclude<Result>(engine)) [[likely]] {
      if (channel->rings == nullptr) [[unlikely]] {
        const bool suits_rdma = Kind == Frames::short_only && channel->by_rdma;
        if (suits_rdma) driver.expect_rdma(true);
        driver.leave_gate();
        return suits_rdma ? by_rdma<Result>(driver, to, tag, buffer, options)
                          : in_full<Result>(driver, to, tag, buffer, options);
      }
      if (express::send<Kind>(*channel, tag, buffer, options)) [[likely]] {
        const auto result = conclude<Result>(engine, to, tag, buffer.size(), options);
        if (express::peer_sleeps(*channel)) [[unlikely]]
          return wake_and_leave(driver, *channel, result);
        driver.leave_gate();
        return result;
      }
    }
    driver.leave_gate();
  }
  if constexpr (Kind == Frames::short_only) {
    return at_length<Result>(driver, to, tag, buffer, options);
  } else {
    return in_full<Result>(driver, to, tag, buffer, options);
  }
}

template <typename Result>
[[gnu::noinline]] Result at_length(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                   const SendOptions& options) noexcept {
  return express_send<Result, Frames::any>(driver, to, tag, buffer, options);
}

template <typename Result>
[[gnu::noinline]] Result in_one_line(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                     const SendOptions& options) noexcept {
  return express_send<Result, Frames::short_only>(driver, to, tag, buffer, options);
}

[[gnu::noinline]] Request send_examined(Driver& driver, Peer to, Tag tag, ConstBytes buffer,
                                        const SendOptions& options) noexcept {
  device::Use use;
  const Status status = runtime::examine(driver, runtime::just(buffer), options, use);
  if (status != Status::ok) return {.status = status};
  if (!use) return at_length<Request>(driver, to, tag, buffer, runtime::as_plain_host(options));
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
  return at_length<Status>(driver, to, tag, buffer, runtime::as_plain_host(options));
}

}  // namespace

Request Endpoint::send(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  return driver_->expects_rdma() ? by_rdma<Request>(*driver_, to, tag, buffer, options)
                                 : in_one_line<Request>(*driver_, to, tag, buffer, options);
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
  return driver_->expects_rdma() ? by_rdma<Status>(*driver_, to, tag, buffer, options)
                                 : in_one_line<Status>(*driver_, to, tag, buffer, options);
}

}  // namespace polyrail
