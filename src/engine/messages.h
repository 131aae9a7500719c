// The calls that send or receive one buffer of host memory, which are most of what a small message
// costs. The runtime and the simulation both enter here.
//
// Whatever is unusual is the last thing that each does, in a function of its own. That lets the
// compiler keep the rest in registers.
#pragma once

#include "engine/core/confine.h"
#include "engine/progress.h"
#include "engine/tag/receive.h"
#include "engine/tag/send.h"

namespace polyrail::engine {

// A send has a completion, and gives a Request. An inject has none, and gives a Status.
template <typename Result>
inline constexpr bool injects = std::is_same_v<Result, Status>;

template <typename Result>
Result failure(Status status) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return status;
  } else {
    return {.status = status};
  }
}

// Puts a message that could not leave at once in the backlog. A sender that never polls would not
// see its credit come back, so it gets a pass here: `pass` makes one.
template <typename Result, typename Pass>
[[gnu::noinline]] Result send_later(Engine& engine, Peer to, Tag tag, ConstBytes buffer,
                                    const SendOptions& options, Obstacle obstacle,
                                    Pass pass) noexcept {
  if (injects<Result> && obstacle == Obstacle::no_room) return failure<Result>(Status::busy);
  if (obstacle == Obstacle::no_credit) pass();
  Result result{};
  const auto queue = [&] {
    if constexpr (injects<Result>) {
      result = queue_inject(engine, to, tag, buffer, options);
    } else {
      const Bytes part = unconst(buffer);
      result = queue_send(engine, to, tag, {&part, 1}, options);
    }
  };
  attempt(queue, [&](Status status, const char*) { result = failure<Result>(status); });
  settle(engine);
  return result;
}

template <typename Result, typename Pass>
[[gnu::always_inline]] inline Result send_now_or_later(Engine& engine, Channel* channel, Peer to,
                                                       Tag tag, ConstBytes buffer,
                                                       const SendOptions& options,
                                                       Pass pass) noexcept {
  Obstacle obstacle = Obstacle::other;
  if (injects<Result> || (options.level == Level::reusable && engine.ops.has_spare())) [[likely]] {
    try {
      obstacle = send_at_once(engine, channel, tag, buffer, options);
    } catch (const std::bad_alloc&) {
      return failure<Result>(Status::out_of_resources);
    }
  }
  if (obstacle != Obstacle::none) [[unlikely]]
    return send_later<Result>(engine, to, tag, buffer, options, obstacle, pass);
  if constexpr (injects<Result>) {
    return Status::ok;
  } else {
    return complete_sent(engine, to, tag, buffer.size(), options);
  }
}

template <typename Result, typename Pass>
[[gnu::noinline]] Result send_out_of_line(Engine& engine, Peer to, Tag tag, ConstBytes buffer,
                                          const SendOptions& options, Pass pass) noexcept {
  return send_now_or_later<Result>(engine, engine.peers.find_channel(to), to, tag, buffer, options,
                                   pass);
}

// Both branches run the same code. In the first, the compiler knows enough to drop all of its
// calls.
template <typename Result, typename Pass>
[[gnu::always_inline]] inline Result post_send(Engine& engine, Peer to, Tag tag, ConstBytes buffer,
                                               const SendOptions& options, Pass pass) noexcept {
  Channel* const channel = engine.peers.find_channel(to);
  const std::size_t head = wire::eager_head_bytes(label_of(tag, options).flags);
  if (channel != nullptr && buffer.size() <= rail::short_frame_bytes &&
      takes_one_line(*channel, head + buffer.size())) [[likely]] {
    return send_now_or_later<Result>(engine, channel, to, tag, buffer, options, pass);
  }
  return send_out_of_line<Result>(engine, to, tag, buffer, options, pass);
}

[[gnu::noinline]] inline Request match_and_settle(Engine& engine, Op& receive) noexcept {
  const Request request = match_or_post(engine, receive);
  settle(engine);
  return request;
}

// Makes more ops, or gives busy.
[[gnu::noinline]] inline Request receive_with_new_op(Engine& engine, Peer from, Tag tag,
                                                     Bytes buffer,
                                                     const ReceiveOptions& options) noexcept {
  Request request;
  attempt([&] { request = post_receive(engine, from, tag, Target{.buffer = buffer}, options); },
          [&](Status status, const char*) { request = {.status = status}; });
  settle(engine);
  return request;
}
[[gnu::always_inline]] inline Request post_receive(Engine& engine, Peer from, Tag tag, Bytes buffer,
                                                   const ReceiveOptions& options) noexcept {
  if (!engine.ops.has_spare()) [[unlikely]]
    return receive_with_new_op(engine, from, tag, buffer, options);
  Op& receive = engine.ops.acquire_spare();
  describe_receive(receive, from, tag, buffer, options);
  if (!post_without_search(engine, receive, from)) return match_and_settle(engine, receive);
  return {.id = receive.id(), .status = Status::ok};
}

}  // namespace polyrail::engine
