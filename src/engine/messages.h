// The calls that send or receive one buffer of host memory, which are most of what a small message
// costs. The runtime and the simulation both enter here.
//
// Each call leaves whatever is unusual to a function of its own, and calls that function last. The
// compiler can then keep the rest in registers.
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

// The functions below take a Caller, which has these members:
//   engine()        gives the engine.
//   progress()      makes one pass.
//   finish(result)  ends the call, and gives the result back.

// This is the Caller for an engine that has no runtime round it.
struct DirectCaller {
  Engine* driven;

  [[nodiscard]] Engine& engine() const noexcept { return *driven; }
  void progress() const noexcept { engine::progress(*driven, 1); }
  template <typename Result>
  [[nodiscard]] Result finish(Result result) const noexcept {
    return result;
  }
};

// Puts a message that could not leave at once in the backlog.
template <typename Result>
Result send_later(Engine& engine, Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) {
  if constexpr (injects<Result>) {
    return queue_inject(engine, to, tag, buffer, options);
  } else {
    const Bytes part = unconst(buffer);
    return queue_send(engine, to, tag, {&part, 1}, options);
  }
}

// Sends a message that needs no op but for its completion, unless something is in its way.
template <typename Result>
[[gnu::always_inline]] inline Obstacle send_now(Engine& engine, Channel* channel, Tag tag,
                                                ConstBytes buffer, const SendOptions& options,
                                                Result& result) {
  if (!injects<Result> && (options.level != Level::reusable || !engine.ops.has_spare()))
      [[unlikely]]
    return Obstacle::other;
  const Obstacle obstacle = send_at_once(engine, channel, tag, buffer, options);
  if constexpr (injects<Result>) {
    result = Status::ok;
  } else if (obstacle == Obstacle::none) [[likely]] {
    result = complete_sent(engine, channel->peer, tag, buffer.size(), options);
  }
  return obstacle;
}

template <typename Result, typename Caller>
[[gnu::noinline]] Result send_or_queue(Caller caller, PeerWord to, Tag tag, ConstBytes buffer,
                                       const SendOptions& options) noexcept {
  Engine& engine = caller.engine();
  Result result{};
  const auto send = [&]() __attribute__((always_inline)) {
    const Obstacle obstacle =
        send_now(engine, engine.peers.find_channel(to), tag, buffer, options, result);
    if (obstacle == Obstacle::none) [[likely]]
      return;
    if (injects<Result> && obstacle == Obstacle::no_room) {
      result = failure<Result>(Status::busy);
      return;
    }
    // A sender that never polls would not see its credit come back.
    if (obstacle == Obstacle::no_credit) caller.progress();
    result = send_later<Result>(engine, peer_of(to), tag, buffer, options);
    settle(engine);
  };
  attempt(send, [&](Status status, const char*) { result = failure<Result>(status); });
  return caller.finish(result);
}

// Sends a short message that found no room in a ring. Where it can be retained, the link's is the
// only call that the compiler has to leave in send_now().
template <typename Result, typename Caller>
[[gnu::noinline]] Result send_short(Caller caller, Channel& channel, Tag tag, ConstBytes buffer,
                                    const SendOptions& options) noexcept {
  if (buffer.size() > short_copy_bytes) __builtin_unreachable();
  Result result{};
  if (has_room_to_retain(channel) && send_now(caller.engine(), &channel, tag, buffer, options,
                                              result) == Obstacle::none) [[likely]]
    return caller.finish(result);
  return send_or_queue<Result>(caller, word_of(channel.peer), tag, buffer, options);
}

// Every case sends by send_now(). With room in a ring, the compiler knows enough to drop all of the
// calls that send_now() could make.
template <typename Result, typename Caller>
[[gnu::always_inline]] inline Result post_send(Caller caller, PeerWord to, Tag tag,
                                               ConstBytes buffer,
                                               const SendOptions& options) noexcept {
  Engine& engine = caller.engine();
  if (buffer.size() <= short_copy_bytes) [[likely]] {
    Channel* const channel = engine.peers.find_channel(to);
    Result result{};
    if (channel != nullptr && !has_room_in_ring(*channel)) [[unlikely]]
      return send_short<Result>(caller, *channel, tag, buffer, options);
    if (channel != nullptr &&
        send_now(engine, channel, tag, buffer, options, result) == Obstacle::none) [[likely]]
      return caller.finish(result);
  }
  return send_or_queue<Result>(caller, to, tag, buffer, options);
}

template <typename Caller>
[[gnu::noinline]] Request match_and_finish(Caller caller, Op& receive) noexcept {
  const Request request = match_or_post(caller.engine(), receive);
  settle(caller.engine());
  return caller.finish(request);
}

// Posts a receive when no op is spare. It makes more ops, or returns busy.
template <typename Caller>
[[gnu::noinline]] Request receive_with_new_op(Caller caller, PeerWord from, Tag tag, Bytes buffer,
                                              const ReceiveOptions& options) noexcept {
  Engine& engine = caller.engine();
  Request request;
  attempt([&] { request = post_receive(engine, peer_of(from), tag, {.buffer = buffer}, options); },
          [&](Status status, const char*) { request = {.status = status}; });
  settle(engine);
  return caller.finish(request);
}

template <typename Caller>
[[gnu::always_inline]] inline Request post_receive(Caller caller, PeerWord from, Tag tag,
                                                   Bytes buffer,
                                                   const ReceiveOptions& options) noexcept {
  Engine& engine = caller.engine();
  if (!engine.ops.has_spare()) [[unlikely]]
    return receive_with_new_op(caller, from, tag, buffer, options);
  Op& receive = engine.ops.acquire_spare();
  describe_receive(receive, from, tag, buffer, options);
  if (!post_without_search(engine, receive, from)) return match_and_finish(caller, receive);
  return caller.finish(Request{.id = receive.id(), .status = Status::ok});
}

}  // namespace polyrail::engine
