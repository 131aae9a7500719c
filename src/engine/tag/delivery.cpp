#include "engine/tag/delivery.h"

#include "engine/core/confine.h"
#include "engine/stream/control.h"
#include "engine/tag/gpu_eager.h"
#include "engine/tag/receive_many.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

// Carves a receive from `many` for a message that has matched it. If `many` has no room, it ends,
// and the next receive that fits is tried. Returns null if there is none.
[[gnu::noinline]] Op* take_part(Engine& engine, Op& many, Key key, std::size_t length) {
  Op* receive = &many;
  for (; receive != nullptr && receive->min_free != 0; receive = engine.tag.posted.find(key)) {
    Op* const part = carve(engine, *receive, length);
    if (part == nullptr || is_used_up(*receive)) end_posted(engine, *receive, Status::ok);
    if (part != nullptr) return part;
  }
  if (receive != nullptr) engine.tag.posted.remove(*receive);
  return receive;
}

// Takes the receive for a message that has just arrived out of the posted list. Returns null if
// none fits.
[[gnu::always_inline]] inline Op* take_receive(Engine& engine, const Heading& heading) {
  PostedReceives& posted = engine.tag.posted;
  Op* receive = posted.find(heading.key());
  if (receive == nullptr) [[unlikely]] {
    note_no_receive(engine);
    return nullptr;
  }
  if (receive->min_free == 0) [[likely]] {
    posted.remove(*receive);
  } else {
    receive = take_part(engine, *receive, heading.key(), heading.length);
  }
  spend_budget(engine);
  return receive;
}

// Finds the receive in host memory that has sent a CTS for this RTS.
Op* find_pulling(const Channel& channel, std::uint64_t send) noexcept {
  const auto found = channel.tag.open_rts.find(send);
  if (found == channel.tag.open_rts.end()) return nullptr;
  Op* const op = found->second;
  return op->state == State::receiving && !op->gpu && op->transfer->pulled ? op : nullptr;
}

[[gnu::noinline]] void confirm_eager(Engine& engine, Channel& channel, std::uint64_t send) {
  notify(engine, channel, wire::Fin{.send = send});
}

// Stores an eager message that no receive has taken, or drops it if we are leaving its sender.
[[gnu::always_inline]] inline void keep_eager(Engine& engine, Channel& channel,
                                              const Heading& heading, const std::byte* payload) {
  require(channel.stream.receive_credit.allows(wire::credit_cost(heading.length)),
          "it sent more than its credit");
  if (channel.leaving != Leaving::no) {
    free_credit(engine, channel, heading.length, true);
    ++channel.record->tag.dropped;
    if (heading.has(wire::flag::confirm)) {
      notify(engine, channel, wire::Fin{.send = heading.send, .outcome = wire::Outcome::closing});
    }
    return;
  }
  keep_unexpected(engine, channel, {.heading = heading, .payload = {payload, heading.length}});
  if (heading.has(wire::flag::confirm_match)) {
    ++channel.tag.unconfirmed;
  } else if (heading.has(wire::flag::confirm_delivery)) {
    confirm_eager(engine, channel, heading.send);
  }
}

}  // namespace

[[gnu::noinline, gnu::flatten]] bool search_and_deliver(Engine& engine, Channel& channel,
                                                        const std::byte* body, std::size_t length,
                                                        std::uint8_t flags) noexcept {
  const auto deliver = [&](std::uint8_t kind) {
    Heading heading = read_heading(channel.peer, kind, body, length);
    const std::byte* const payload = body + wire::eager_head_bytes(kind);
    Op* const receive = channel.leaving == Leaving::no ? take_receive(engine, heading) : nullptr;
    if (receive == nullptr) return keep_eager(engine, channel, heading, payload);
    free_credit(engine, channel, heading.length);
    fill_receive(engine, *receive, heading, payload);
    if (heading.has(wire::flag::confirm)) confirm_eager(engine, channel, heading.send);
  };
  confined(engine, channel,
           [&] { flags == wire::flag::tagged ? deliver(wire::flag::tagged) : deliver(flags); });
  return engine.budget > 0;
}

[[gnu::noinline]] bool refuse_eager(Engine& engine, Channel& channel) noexcept {
  end_channel(engine, channel, Status::protocol_error,
              "it sent a frame that is too short for its type");
  return engine.budget > 0;
}

void on_rts(Engine& engine, Channel& channel, std::uint8_t flags, const wire::Rts& rts,
            const wire::RailKey& key) {
  if (channel.leaving != Leaving::no)
    return answer_rts(engine, channel, rts.send, wire::Outcome::closing);
  require(!channel.tag.open_rts.contains(rts.send) && !find_rts(channel, rts.send),
          "it sent two RTS frames with one id");
  require(rts.length <= PTRDIFF_MAX, "it sent a message that is longer than the limit");
  const Heading heading{.peer = channel.peer,
                        .flags = flags,
                        .tag = rts.tag,
                        .data = rts.data,
                        .send = rts.send,
                        .length = rts.length};
  if (Op* const receive = take_receive(engine, heading)) {
    describe(*receive, heading);
    begin_receive(engine, channel, *receive, flags, rts.offer, key);
    return;
  }
  keep_unexpected(engine, channel,
                  {.heading = heading, .rts = true, .offer = rts.offer, .offer_key = key});
}

void on_payload(Engine& engine, Channel& channel, std::uint64_t send, ConstBytes payload) {
  require(channel.stream.receive_credit.allows(wire::credit_cost(payload.size())),
          "it sent more than its credit");
  if (const Found found = find_rts(channel, send)) {
    count_received(channel, payload.size());
    return fill_rts(engine, channel, found, payload, nullptr);
  }
  free_credit(engine, channel, payload.size());
  // A receive that has matched the RTS has sent a CTS. The answer would come behind all that the
  // sender has sent since, and storing that would use up the credit again.
  Op* const receive = find_pulling(channel, send);
  if (receive == nullptr) return;
  require(payload.size() == receive->result.message_bytes,
          "it sent a payload that does not fit its RTS");
  count_received(channel, payload.size());
  copy_into(*receive, payload.data());
  end_receive(engine, *receive, status_when_whole(*receive));
}

void copy_into(const Op& receive, const std::byte* payload) noexcept {
  if (!receive.has_extras || receive.parts.empty()) [[likely]]
    return copy_bytes(receive.base, payload, receive.result.bytes);
  std::size_t left = receive.result.bytes;
  for (const Bytes part : receive.parts) {
    const std::size_t length = std::min(left, part.size());
    copy_bytes(part.data(), payload, length);
    payload += length;
    left -= length;
  }
}

[[gnu::noinline]] void fill_described(Engine& engine, Op& receive,
                                      const std::byte* payload) noexcept {
  if (receive.has_extras && receive.gpu) [[unlikely]]
    return fill_gpu_receive(engine, receive, payload);
  // Only the application's own passes have an output.
  if (receive.unpack != nullptr && engine.output_room != 0 &&
      receive.unpack(receive.result, {payload, receive.result.bytes})) {
    receive.result.buffer = nullptr;
  } else {
    copy_into(receive, payload);
  }
  complete(engine, receive, status_when_whole(receive));
}

}  // namespace polyrail::engine
