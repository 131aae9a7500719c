// The call that receives into one buffer of host memory.
#pragma once

#include "engine/caller.h"
#include "engine/tag/receive.h"

namespace polyrail::engine {

// Posts a receive in any case. If no op is spare, it makes more, or returns busy.
template <typename Caller>
[[gnu::noinline]] Request search_or_post(Caller caller, PeerWord from, Tag tag, Bytes buffer,
                                         const ReceiveOptions& options) noexcept {
  Engine& engine = caller.engine();
  Request request;
  attempt([&] { request = post_receive(engine, peer_of(from), tag, Target{buffer}, options); },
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
  return search_or_post(caller, from, Tagged ? Tag(tag) : Tag::internal(tag), buffer, options);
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
  describe_receive(receive, from, Tagged ? Tag(tag) : Tag::internal(tag), buffer, options);
  engine.tag.posted.add(receive, *owner);
  return caller.finish(success<Request>(receive.id()));
}

template <typename Caller>
[[gnu::always_inline]] inline Request post_receive(Caller caller, PeerWord from, Tag tag,
                                                   Bytes buffer,
                                                   const ReceiveOptions& options) noexcept {
  if (tag.tagged()) [[likely]]
    return receive_as<true, false>(caller, from, tag.value(), options, buffer);
  return receive_as<false, false>(caller, from, tag.value(), options, buffer);
}

}  // namespace polyrail::engine
