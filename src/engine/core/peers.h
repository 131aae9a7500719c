// The endpoint's peers, by handle and by identity. An unused peer is only its record and address.
#pragma once

#include <polyrail/operation.h>

#include <bit>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/core/channel.h"
#include "engine/core/untold.h"
#include "wire/origin.h"

namespace polyrail::engine {

inline constexpr std::size_t max_peers = std::size_t{1} << 24U;
// How many departed guests keep their handles, so that a late peer_info() still knows them.
inline constexpr std::size_t max_departed_guests = 1024;

// How many peers that were removed or have departed keep what is untold of them, should they
// return.
inline constexpr std::size_t max_remembered_peers = 16384;

enum class Standing : std::uint8_t {
  vacant,
  guest,    // it contacted us, and the application has not added it
  added,    // by the application
  removed,  // its channel is still delivering
};

struct PeerRecord {
  Peer handle;
  Status status = Status::ok;
  Standing standing = Standing::vacant;
  bool departed = false;  // it is in the queue of departed guests
  std::unique_ptr<Channel> channel;
  TagPeer tag;
  std::unique_ptr<Untold> untold;  // there is one from its first channel on
  std::uint64_t identity = 0;
  std::vector<std::byte> address;
  std::unique_ptr<std::string> detail;   // why it failed
  std::unique_ptr<wire::Origin> origin;  // from its first handshake on
};

// A Peer in one piece. GCC splits the struct in two, and joins the halves again wherever it is
// passed.
enum class PeerWord : std::uint64_t {};
inline PeerWord word_of(Peer peer) noexcept { return std::bit_cast<PeerWord>(peer); }
inline Peer peer_of(PeerWord word) noexcept { return std::bit_cast<Peer>(word); }

class PeerTable {
 public:
  [[gnu::always_inline]] [[nodiscard]] PeerRecord* find(Peer handle) const noexcept {
    if (handle.index >= slots_) return nullptr;
    PeerRecord* const record = records_[handle.index].get();
    return record->handle.generation == handle.generation ? record : nullptr;
  }
  // The channel asked for last is found without following any pointer.
  [[gnu::always_inline]] [[nodiscard]] Channel* find_channel(PeerWord handle) noexcept {
    if (handle == recent_handle_) [[likely]]
      return recent_channel_;
    const PeerRecord* const record = find(peer_of(handle));
    if (record == nullptr || !record->channel) return nullptr;
    recent_handle_ = handle;
    return recent_channel_ = record->channel.get();
  }
  [[gnu::always_inline]] [[nodiscard]] Channel* find_channel(Peer handle) noexcept {
    return find_channel(word_of(handle));
  }
  std::unique_ptr<Channel> take_channel(PeerRecord& record) noexcept {
    forget_recent();
    return std::move(record.channel);
  }
  [[nodiscard]] PeerRecord* find_identity(std::uint64_t identity) const noexcept;
  [[nodiscard]] PeerRecord& at(std::uint32_t index) const noexcept { return *records_[index]; }
  [[nodiscard]] std::uint32_t slots() const noexcept { return slots_; }

  // A new guest, or null if there are max_peers.
  PeerRecord* admit(std::uint64_t identity, ConstBytes address);
  // Makes the handles given out so far invalid.
  void revoke_handles(PeerRecord& record) noexcept {
    forget_recent();
    ++record.handle.generation;
  }
  // Frees the index of a peer that has no channel and no messages.
  void vacate(PeerRecord& record) noexcept;
  // Notes that a guest's channel has ended, and forgets the guests that left longest ago.
  void note_departure(PeerRecord& record);

 private:
  void remember(PeerRecord& record) noexcept;
  void forget_recent() noexcept {
    recent_handle_ = word_of(any_peer);
    recent_channel_ = nullptr;
  }

  PeerWord recent_handle_ = word_of(any_peer);
  Channel* recent_channel_ = nullptr;
  std::vector<std::unique_ptr<PeerRecord>> records_;
  std::uint32_t slots_ = 0;
  std::unordered_map<std::uint64_t, std::uint32_t> by_identity_;
  std::uint32_t first_vacant_ = UINT32_MAX;  // a vacant record's `identity` is the next one
  std::deque<Peer> departed_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Untold>> remembered_;  // by identity
  std::deque<std::uint64_t> remembered_order_;
};

}  // namespace polyrail::engine
