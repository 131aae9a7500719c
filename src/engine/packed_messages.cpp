#include "engine/packed_messages.h"

#include "base/bytes.h"

namespace polyrail::engine {
namespace {

Key key_of_tag(std::uint64_t tag, std::uint8_t flags) noexcept {
  return {.tag = tag, .tagged = (flags & wire::flag::tagged) != 0};
}

Key key_of_send(std::uint64_t send) noexcept { return {.tag = send}; }

bool awaits_payload(const Unmatched& message) noexcept {
  return message.envelope && !message.orphan;
}

}  // namespace

PackedMessages::Index PackedMessages::rest_of(const Slot& slot) noexcept {
  return load<Index>(slot.body.data());
}

std::uint64_t PackedMessages::send_of(const Slot& slot) const noexcept {
  if (slot.has_rest) return rests_[rest_of(slot)].send;
  return slot.envelope ? load<std::uint64_t>(slot.body.data()) : 0;
}

auto PackedMessages::tag_keys() const noexcept {
  return [this](Index index) {
    const Slot& slot = slots_[index];
    return key_of_tag(load<std::uint64_t>(slot.tag.data()), slot.flags);
  };
}

auto PackedMessages::send_keys() const noexcept {
  return [this](Index index) { return key_of_send(send_of(slots_[index])); };
}

void PackedMessages::join(Ring Slot::* ring, Index& first, Index index) noexcept {
  if (first == none) {
    slots_[index].*ring = {.older = index, .newer = index};
    first = index;
    return;
  }
  const Index last = std::exchange((slots_[first].*ring).older, index);
  (slots_[last].*ring).newer = index;
  slots_[index].*ring = {.older = last, .newer = first};
}

void PackedMessages::part(Ring Slot::* ring, Index& first, Index index) noexcept {
  const Ring links = slots_[index].*ring;
  (slots_[links.older].*ring).newer = links.newer;
  (slots_[links.newer].*ring).older = links.older;
  if (first == index) first = links.newer != index ? links.newer : none;
}

// Sets all of a slot but its links. It throws only before it has changed anything.
void PackedMessages::describe(Slot& slot, const Unmatched& message, Payload&& owned) {
  const Heading& heading = message.heading;
  const std::uint64_t send = message.envelope && message.orphan
                                 ? static_cast<std::uint64_t>(message.status)
                                 : heading.send;
  const bool fits = message.envelope ? heading.length <= UINT16_MAX && message.offer.address == 0
                                     : heading.length <= sizeof slot.body &&
                                           !heading.has(wire::flag::confirm_match);
  if (fits && message.envelope) {
    store(slot.body.data(), send);
  } else if (fits) {
    copy_bytes(slot.body.data(), message.payload.data(), heading.length);
  } else {
    if (free_rest_ == none) {
      rests_.push_back({.send = none});
      free_rest_ = static_cast<Index>(rests_.size() - 1);
    }
    if (!message.envelope && !owned) {
      owned = std::make_unique_for_overwrite<std::byte[]>(heading.length);
      copy_bytes(owned.get(), message.payload.data(), heading.length);
    }
    Rest& rest = rests_[free_rest_];
    store(slot.body.data(), std::exchange(free_rest_, static_cast<Index>(rest.send)));
    rest = {.send = send,
            .length = heading.length,
            .offer = message.offer,
            .offer_key = message.offer_key,
            .payload = std::move(owned)};
  }
  store(slot.tag.data(), heading.tag);
  store(slot.data.data(), heading.data);
  slot.length = static_cast<std::uint16_t>(heading.length);
  slot.flags = heading.flags;
  slot.envelope = message.envelope;
  slot.stashed = message.stashed;
  slot.orphan = message.orphan;
  slot.has_rest = !fits;
}

PackedMessages::Payload PackedMessages::free_rest(const Slot& slot) noexcept {
  if (!slot.has_rest) return nullptr;
  Rest& rest = rests_[rest_of(slot)];
  rest.send = std::exchange(free_rest_, rest_of(slot));
  return std::move(rest.payload);
}

void PackedMessages::push(const Unmatched& message, Payload&& owned) {
  by_tag_.reserve(tag_keys());
  if (awaits_payload(message)) by_send_.reserve(send_keys());
  if (free_slot_ == none) {
    slots_.emplace_back();
    free_slot_ = static_cast<Index>(slots_.size() - 1);
  }
  const Index index = free_slot_;
  describe(slots_[index], message, std::move(owned));
  free_slot_ = slots_[index].all.newer;
  ++size_;
  join(&Slot::all, first_, index);
  const Key key = tag_keys()(index);
  Index earliest = by_tag_.find(key, tag_keys());
  join(&Slot::same_tag, earliest, index);
  if (earliest == index) by_tag_.set(key, index, tag_keys());
  if (awaits_payload(message)) by_send_.set(send_keys()(index), index, send_keys());
}

void PackedMessages::fill(Index index, ConstBytes payload, Payload&& owned, bool stashed) {
  const Heading heading = read(index).heading;
  Slot filled = slots_[index];
  describe(filled, {.heading = heading, .stashed = stashed, .payload = payload}, std::move(owned));
  by_send_.set(key_of_send(heading.send), none, send_keys());
  free_rest(std::exchange(slots_[index], filled));
}

PackedMessages::Payload PackedMessages::remove(Index index) noexcept {
  Slot& slot = slots_[index];
  if (slot.envelope && !slot.orphan) by_send_.set(send_keys()(index), none, send_keys());
  const Key key = tag_keys()(index);
  Index earliest = by_tag_.find(key, tag_keys());
  part(&Slot::same_tag, earliest, index);
  by_tag_.set(key, earliest, tag_keys());
  part(&Slot::all, first_, index);
  slot.all.newer = std::exchange(free_slot_, index);
  --size_;
  return free_rest(slot);
}

std::uint32_t PackedMessages::orphan_all(Status status) noexcept {
  by_send_ = {};
  std::uint32_t envelopes = 0;
  for (Index index = first_; index != none; index = next(index)) {
    Slot& slot = slots_[index];
    if (slot.orphan) continue;
    slot.orphan = true;
    if (!slot.envelope) continue;
    ++envelopes;
    const auto word = static_cast<std::uint64_t>(status);
    if (slot.has_rest) {
      rests_[rest_of(slot)].send = word;
    } else {
      store(slot.body.data(), word);
    }
  }
  return envelopes;
}

// Payloads follow only once nothing can throw any more.
std::unique_ptr<PackedMessages> PackedMessages::shrunk() {
  auto smaller = std::make_unique<PackedMessages>(peer_index_);
  for (Index index = first_; index != none; index = next(index))
    smaller->push(read(index), slots_[index].has_rest ? std::make_unique<std::byte[]>(0) : nullptr);
  Index copy = smaller->first_;
  for (Index index = first_; index != none; index = next(index), copy = smaller->next(copy)) {
    if (!slots_[index].has_rest) continue;
    smaller->rests_[rest_of(smaller->slots_[copy])].payload =
        std::move(rests_[rest_of(slots_[index])].payload);
  }
  return smaller;
}

Unmatched PackedMessages::read(Index index) const noexcept {
  const Slot& slot = slots_[index];
  Unmatched message{.heading = {.peer = {},
                                .flags = slot.flags,
                                .tag = load<std::uint64_t>(slot.tag.data()),
                                .data = load<std::uint64_t>(slot.data.data()),
                                .send = send_of(slot),
                                .length = slot.length},
                    .envelope = slot.envelope,
                    .stashed = slot.stashed,
                    .orphan = slot.orphan};
  const std::byte* payload = slot.body.data();
  if (slot.has_rest) {
    const Rest& rest = rests_[rest_of(slot)];
    message.heading.length = rest.length;
    message.offer = rest.offer;
    message.offer_key = rest.offer_key;
    payload = rest.payload.get();
  }
  if (!slot.envelope) message.payload = {payload, message.heading.length};
  if (slot.envelope && slot.orphan) message.status = static_cast<Status>(message.heading.send);
  return message;
}

PackedMessages::Index PackedMessages::next(Index index) const noexcept {
  const Index newer = slots_[index].all.newer;
  return newer != first_ ? newer : none;
}

PackedMessages::Index PackedMessages::find(const Key& wanted, std::uint64_t ignore) const noexcept {
  const Key key{.tag = wanted.tag, .tagged = wanted.tagged};
  if (ignore == 0) return by_tag_.find(key, tag_keys());
  Index index = first_;
  while (index != none && !fits(key, ignore, tag_keys()(index))) index = next(index);
  return index;
}

PackedMessages::Index PackedMessages::find_envelope(std::uint64_t send) const noexcept {
  return by_send_.find(key_of_send(send), send_keys());
}

}  // namespace polyrail::engine
