// Finds the link that an EFA packet belongs to.
#pragma once

#include <cstdint>
#include <unordered_map>

namespace polyrail::rail::efa {

// A sender, as a completion names it.
struct Sender {
  static constexpr std::uint16_t unknown = 0xffff;  // we hold no handle for it, or only just do

  std::uint16_t handle = unknown;
  std::uint16_t queue = 0;
};

// Handle numbers and queue pair numbers are both reused, so one sender can stand for a dead peer
// and a live one. Their connections tell them apart.
template <typename LinkType>
class AddressTable {
 public:
  static constexpr std::size_t first_capacity = 16384;

  AddressTable() { by_sender_.reserve(first_capacity); }

  // Returns false if the connection is taken.
  bool add(Sender sender, std::uint64_t connection, LinkType& link) {
    const auto [place, added] =
        by_connection_.try_emplace(connection, Entry{&link, sender, connection});
    if (added) by_sender_.emplace(key_of(sender), &place->second);
    return added;
  }

  void remove(std::uint64_t connection, const LinkType& link) noexcept {
    const auto place = by_connection_.find(connection);
    if (place == by_connection_.end() || place->second.link != &link) return;
    if (const auto found = find_known(place->second.sender, connection); found != by_sender_.end())
      by_sender_.erase(found);
    by_connection_.erase(place);
    recent_ = {};
  }

  [[gnu::always_inline]] LinkType* find(Sender sender, std::uint64_t connection) noexcept {
    const bool same = connection == recent_.connection && key_of(sender) == key_of(recent_.sender);
    return same ? recent_.link : search(sender, connection);
  }

 private:
  struct Entry {
    LinkType* link = nullptr;
    Sender sender{};
    std::uint64_t connection = 0;
  };

  static std::uint32_t key_of(Sender sender) noexcept {
    return sender.handle | (std::uint32_t{sender.queue} << 16U);
  }

  auto find_known(Sender sender, std::uint64_t connection) noexcept {
    for (auto [each, end] = by_sender_.equal_range(key_of(sender)); each != end; ++each) {
      if (each->second->connection == connection) return each;
    }
    return by_sender_.end();
  }

  [[gnu::noinline]] LinkType* search(Sender sender, std::uint64_t connection) noexcept {
    if (const auto known = find_known(sender, connection); known != by_sender_.end()) {
      recent_ = *known->second;
      return recent_.link;
    }
    // The packet may have come before our handle was made, or by one that has since been replaced.
    const auto place = by_connection_.find(connection);
    const bool found = place != by_connection_.end() && place->second.sender.queue == sender.queue;
    return found ? place->second.link : nullptr;
  }

  std::unordered_map<std::uint64_t, Entry> by_connection_;
  std::unordered_multimap<std::uint32_t, const Entry*> by_sender_;
  Entry recent_;
};

}  // namespace polyrail::rail::efa
