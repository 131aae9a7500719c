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

// Sends a message that needs no op but for its completion, unless something is in its way. `id`
// gets the id of that op.
template <typename Result, Outlet Known>
[[gnu::always_inline]] inline Obstacle send_now(Engine& engine, Channel& channel,
                                                const Label& label, ConstBytes buffer,
                                                const SendOptions& options, std::uint64_t& id) {
  if (!injects<Result> && !engine.ops.has_spare()) [[unlikely]]
    return Obstacle::other;
  const Obstacle obstacle = send_at_once<Known>(engine, channel, label, buffer, options.more);
  if (!injects<Result> && obstacle == Obstacle::none) [[likely]]
    id = complete_sent(engine, channel.peer, label, buffer.size(), options);
  return obstacle;
}

template <typename Result>
Result success(std::uint64_t id) noexcept {
  if constexpr (injects<Result>) {
    return Status::ok;
  } else {
    return {.id = id, .status = Status::ok};
  }
}

template <typename Result, typename Caller>
[[gnu::noinline]] Result send_or_queue(Caller caller, PeerWord to, Tag tag, ConstBytes buffer,
                                       const SendOptions& options) noexcept {
  Engine& engine = caller.engine();
  Result result{};
  const auto send = [&]() __attribute__((always_inline)) {
    Channel* const channel = engine.peers.find_channel(to);
    std::uint64_t id = 0;
    const Obstacle obstacle =
        channel != nullptr && options.level == Level::reusable
            ? send_now<Result, Outlet::any>(engine, *channel, label_of(tag, options), buffer,
                                            options, id)
            : Obstacle::other;
    if (obstacle == Obstacle::none) [[likely]] {
      result = success<Result>(id);
      return;
    }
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

// The next two functions take no more arguments than go in registers. Their label's flags are a
// constant.

template <typename Result, std::uint8_t Flags, typename Caller>
[[gnu::noinline]] Result send_obstructed(Caller caller, Channel& channel, std::uint64_t tag,
                                         const SendOptions& options, ConstBytes buffer) noexcept {
  return send_or_queue<Result>(caller, word_of(channel.peer),
                               (Flags & wire::flag::tagged) != 0 ? Tag(tag) : untagged, buffer,
                               options);
}

template <typename Result, std::uint8_t Flags, Outlet Known, typename Caller>
[[gnu::noinline]] Result send_short(Caller caller, Channel& channel, std::uint64_t tag,
                                    const SendOptions& options, ConstBytes buffer) noexcept {
  if (buffer.size() > short_copy_bytes) __builtin_unreachable();
  const bool fits_line = buffer.size() <= rail::short_frame_bytes - wire::eager_head_bytes(Flags);
  if (Known == Outlet::one_line && !fits_line) [[unlikely]]
    return send_short<Result, Flags, Outlet::two_lines>(caller, channel, tag, options, buffer);
  if (Known == Outlet::two_lines && fits_line) __builtin_unreachable();
  Label label{.tag = tag, .data = options.data, .flags = Flags};
  std::uint64_t id = 0;
  if (send_now<Result, Known>(caller.engine(), channel, label, buffer, options, id) !=
      Obstacle::none) [[unlikely]]
    return send_obstructed<Result, Flags>(caller, channel, tag, options, buffer);
  return caller.finish(success<Result>(id));
}

template <typename Result, std::uint8_t Flags, typename Caller>
[[gnu::always_inline]] inline Result choose_outlet(Caller caller, Channel& channel,
                                                   std::uint64_t tag, const SendOptions& options,
                                                   ConstBytes buffer) noexcept {
  if (channel.stream.rings != nullptr)
    return send_short<Result, Flags, Outlet::one_line>(caller, channel, tag, options, buffer);
  return send_short<Result, Flags, Outlet::retained>(caller, channel, tag, options, buffer);
}

// Every case sends by send_now(). For a short message, the compiler knows enough to drop the calls
// that send_now() could make before the message has left.
template <typename Result, typename Caller>
[[gnu::always_inline]] inline Result post_send(Caller caller, PeerWord to, Tag tag,
                                               ConstBytes buffer,
                                               const SendOptions& options) noexcept {
  using wire::flag::has_data;
  using wire::flag::tagged;
  Channel* const channel = buffer.size() <= short_copy_bytes && options.level == Level::reusable
                               ? caller.engine().peers.find_channel(to)
                               : nullptr;
  if (channel == nullptr) [[unlikely]]
    return send_or_queue<Result>(caller, to, tag, buffer, options);
  if (tag.tagged()) [[likely]] {
    if (!options.has_data) [[likely]]
      return choose_outlet<Result, tagged>(caller, *channel, tag.value(), options, buffer);
    return choose_outlet < Result,
           tagged | has_data > (caller, *channel, tag.value(), options, buffer);
  }
  if (!options.has_data) return choose_outlet<Result, 0>(caller, *channel, 0, options, buffer);
  return choose_outlet<Result, has_data>(caller, *channel, 0, options, buffer);
}

// Posts a receive in any case. If no op is spare, it makes more, or returns busy.
template <typename Caller>
[[gnu::noinline]] Request search_or_post(Caller caller, PeerWord from, Tag tag, Bytes buffer,
                                         const ReceiveOptions& options) noexcept {
  Engine& engine = caller.engine();
  Request request;
  attempt([&] { request = post_receive(engine, peer_of(from), tag, buffer, options); },
          [&](Status status, const char*) { request = {.status = status}; });
  settle(engine);
  return caller.finish(request);
}

template <typename Caller>
[[gnu::noinline]] Request finish_settled(Caller caller, std::uint64_t id) noexcept {
  settle(caller.engine());
  return caller.finish(success<Request>(id));
}

// Takes a stored message for which is_kept_short() holds, and which fits the buffer.
template <typename Caller>
[[gnu::noinline]] Request receive_short(Caller caller, Op& message, std::byte* buffer,
                                        const ReceiveOptions& options) noexcept {
  Engine& engine = caller.engine();
  const std::uint64_t id = message.id();
  receive_in_place(engine, message, buffer, options);
  if (!engine.ready_list.empty()) [[unlikely]]
    return finish_settled(caller, id);
  return caller.finish(success<Request>(id));
}

template <bool Tagged, typename Caller>
[[gnu::noinline]] Request receive_obstructed(Caller caller, PeerWord from, std::uint64_t tag,
                                             const ReceiveOptions& options, Bytes buffer) noexcept {
  return search_or_post(caller, from, Tagged ? Tag(tag) : untagged, buffer, options);
}

// Posts a receive, or gives it a message, where a glance at the stored messages is enough.
template <bool Tagged, bool AnyStored, typename Caller>
[[gnu::noinline]] Request receive_as(Caller caller, PeerWord from, std::uint64_t tag,
                                     const ReceiveOptions& options, Bytes buffer) noexcept {
  Engine& engine = caller.engine();
  const UnexpectedMessages& stored = engine.tag.unexpected;
  if (!AnyStored && !stored.empty())
    return receive_as<Tagged, true>(caller, from, tag, options, buffer);
  List<Op, Owned>* const owner = owner_for(engine, from);
  if (owner == nullptr || !engine.ops.has_spare() || (AnyStored && !stored.is_simple()))
      [[unlikely]]
    return receive_obstructed<Tagged>(caller, from, tag, options, buffer);
  if constexpr (AnyStored) {
    Glance found = stored.glance({.tag = tag, .source = peer_of(from).index, .tagged = Tagged},
                                 Tagged ? options.ignore : 0);
    if (found.op != nullptr && is_kept_short(engine, *found.op) &&
        found.op->capacity <= buffer.size())
      return receive_short(caller, *found.op, buffer.data(), options);
    if (found.op != nullptr || found.deeper)
      return receive_obstructed<Tagged>(caller, from, tag, options, buffer);
  }
  Op& receive = engine.ops.acquire_spare();
  describe_receive(receive, from, Tagged ? Tag(tag) : untagged, buffer, options);
  engine.tag.posted.add(receive, *owner);
  return caller.finish(success<Request>(receive.id()));
}

template <typename Caller>
[[gnu::always_inline]] inline Request post_receive(Caller caller, PeerWord from, Tag tag,
                                                   Bytes buffer,
                                                   const ReceiveOptions& options) noexcept {
  if (tag.tagged()) [[likely]]
    return receive_as<true, false>(caller, from, tag.value(), options, buffer);
  return receive_as<false, false>(caller, from, 0, options, buffer);
}

}  // namespace polyrail::engine
