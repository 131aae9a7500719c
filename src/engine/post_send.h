// The call that sends one buffer of host memory.
#pragma once

#include "engine/caller.h"
#include "engine/tag/send.h"

namespace polyrail::engine {

// A send has a completion, and gives a Request. An inject has none, and gives a Status.
template <typename Result>
inline constexpr bool injects = std::is_same_v<Result, Status>;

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

// Sends a message in any case.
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

// Hands a short message that cannot leave by its outlet to send_or_queue().
template <typename Result, std::uint8_t Flags, typename Caller>
[[gnu::noinline]] Result send_obstructed(Caller caller, Channel& channel, std::uint64_t tag,
                                         const SendOptions& options, ConstBytes buffer) noexcept {
  return send_or_queue<Result>(caller, word_of(channel.peer),
                               (Flags & wire::flag::tagged) != 0 ? Tag(tag) : Tag::internal(tag),
                               buffer, options);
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
  namespace flag = wire::flag;
  Channel* const channel = buffer.size() <= short_copy_bytes && options.level == Level::reusable
                               ? caller.engine().peers.find_channel(to)
                               : nullptr;
  if (channel == nullptr) [[unlikely]]
    return send_or_queue<Result>(caller, to, tag, buffer, options);
  if (tag.tagged()) [[likely]] {
    if (!options.has_data) [[likely]]
      return choose_outlet<Result, flag::tagged>(caller, *channel, tag.value(), options, buffer);
    return choose_outlet<Result, flag::tagged_with_data>(caller, *channel, tag.value(), options,
                                                         buffer);
  }
  if (!options.has_data)
    return choose_outlet<Result, 0>(caller, *channel, tag.value(), options, buffer);
  return choose_outlet<Result, flag::has_data>(caller, *channel, tag.value(), options, buffer);
}

}  // namespace polyrail::engine
