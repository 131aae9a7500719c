#include "engine/tag/packed_messages.h"

#include "base/bytes.h"

namespace polyrail::engine {
namespace {

Key key_of_send(std::uint64_t send) noexcept { return {.tag = send}; }

bool awaits_payload(const Unexpected& message) noexcept { return message.rts && !message.orphan; }

}  // namespace

PackedMessages::Index PackedMessages::rest_of(const Slot& slot) noexcept {
  return load<Index>(slot.body.data());
}

std::uint64_t PackedMessages::send_of(const Slot& slot) const noexcept {
  if (slot.has_rest) return rests_[rest_of(slot)].send;
  return slot.rts ? load<std::uint64_t>(slot.body.data()) : 0;
}

Key PackedMessages::key_at(Index index) const noexcept {
  const Slot& slot = slots_[index];
  return {.tag = load<std::uint64_t>(slot.tag.data()),
          .tagged = (slot.flags & wire::flag::tagged) != 0};
}

auto PackedMessages::links() noexcept {
  return [this](Index index) -> SlotLinks& { return slots_[index].all; };
}

auto PackedMessages::send_keys() const noexcept {
  return [this](Index index) { return key_of_send(send_of(slots_[index])); };
}

// Sets all of a slot but its links. It throws only before it has changed anything.
void PackedMessages::describe(Slot& slot, const Unexpected& message, Payload&& owned) {
  const Heading& heading = message.heading;
  const std::uint64_t send =
      message.rts && message.orphan ? static_cast<std::uint64_t>(message.status) : heading.send;
  const bool fits =
      message.rts ? heading.length <= UINT16_MAX && message.offer.address == 0
                  : heading.length <= sizeof slot.body && !heading.has(wire::flag::confirm_match);
  if (fits && message.rts) {
    store(slot.body.data(), send);
  } else if (fits) {
    copy_bytes(slot.body.data(), message.payload.data(), heading.length);
  } else {
    if (free_rest_ == none) {
      rests_.push_back({.send = none});
      free_rest_ = static_cast<Index>(rests_.size() - 1);
    }
    if (!message.rts && !owned) {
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
  slot.rts = message.rts;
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

void PackedMessages::push(const Unexpected& message, Payload&& owned) {
  if (awaits_payload(message)) by_send_.reserve(send_keys());
  if (free_slot_ == none) {
    slots_.emplace_back();
    free_slot_ = static_cast<Index>(slots_.size() - 1);
  }
  const Index index = free_slot_;
  describe(slots_[index], message, std::move(owned));
  free_slot_ = slots_[index].all.newer;
  ++size_;
  append_slot(first_, index, links());
  by_tag_.add(*this, index);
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
  if (slot.rts && !slot.orphan) by_send_.set(send_keys()(index), none, send_keys());
  by_tag_.remove(*this, index);
  unlink_slot(first_, index, links());
  slot.all.newer = std::exchange(free_slot_, index);
  --size_;
  return free_rest(slot);
}

std::uint32_t PackedMessages::orphan_all(Status status) noexcept {
  by_send_ = {};
  std::uint32_t open_rts = 0;
  for (Index index = first_; index != none; index = next(index)) {
    Slot& slot = slots_[index];
    if (slot.orphan) continue;
    slot.orphan = true;
    if (!slot.rts) continue;
    ++open_rts;
    const auto word = static_cast<std::uint64_t>(status);
    if (slot.has_rest) {
      rests_[rest_of(slot)].send = word;
    } else {
      store(slot.body.data(), word);
    }
  }
  return open_rts;
}

// The payloads move to the smaller store only once nothing can throw any more.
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

Unexpected PackedMessages::read(Index index) const noexcept {
  const Slot& slot = slots_[index];
  Unexpected message{.heading = {.peer = {},
                                 .flags = slot.flags,
                                 .tag = load<std::uint64_t>(slot.tag.data()),
                                 .data = load<std::uint64_t>(slot.data.data()),
                                 .send = send_of(slot),
                                 .length = slot.length},
                     .rts = slot.rts,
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
  if (!slot.rts) message.payload = {payload, message.heading.length};
  if (slot.rts && slot.orphan) message.status = static_cast<Status>(message.heading.send);
  return message;
}

PackedMessages::Index PackedMessages::next(Index index) const noexcept {
  const Index newer = slots_[index].all.newer;
  return newer != first_ ? newer : none;
}

PackedMessages::Index PackedMessages::find(const Key& wanted, std::uint64_t ignore) noexcept {
  const Key key{.tag = wanted.tag, .tagged = wanted.tagged};
  Index index = first_;
  for (int left = messages_searched; left > 0; --left, index = next(index)) {
    if (index == none || fits(key, ignore, key_at(index))) return index;
  }
  return by_tag_.find(*this, key, ignore);
}

PackedMessages::Index PackedMessages::find_rts(std::uint64_t send) const noexcept {
  return by_send_.find(key_of_send(send), send_keys());
}

}  // namespace polyrail::engine
