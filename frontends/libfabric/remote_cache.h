// libfabric names a peer's region afresh in every call, where polyrail imports it once.
#pragma once

#include <polyrail/endpoint.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <unordered_map>

namespace polyrail::fi {

class RemoteCache {
 public:
  explicit RemoteCache(polyrail::Endpoint& endpoint) noexcept : endpoint_(endpoint) {}

  // Throws Error for an unknown peer. An import by id stays right when the id is used again.
  Remote find(Peer owner, std::uint64_t key) {
    const Region wanted{.owner = owner, .key = key};
    if (wanted != recent_ || recent_remote_ == Remote{}) {
      const auto known = remotes_.find(wanted);
      recent_remote_ = known != remotes_.end() ? known->second : import(wanted);
      recent_ = wanted;
    }
    return recent_remote_;
  }

 private:
  // Nobody tells us when a region is gone, so the oldest import makes way.
  static constexpr std::size_t capacity = std::size_t{1} << 16U;

  struct Region {
    Peer owner{};
    std::uint64_t key = 0;

    friend bool operator==(Region, Region) = default;
  };
  struct Hash {
    std::size_t operator()(Region region) const noexcept {
      return std::bit_cast<std::uint64_t>(region.owner) * 0x9e3779b97f4a7c15 + region.key;
    }
  };

  Remote import(Region region) {
    recent_remote_ = {};
    if (oldest_first_.size() >= capacity) {
      if (const auto oldest = remotes_.extract(oldest_first_.front())) {
        endpoint_.release(oldest.mapped());
      }
      oldest_first_.pop_front();
    }
    const Remote remote = endpoint_.import(region.owner, region.key);
    oldest_first_.push_back(region);
    remotes_.emplace(region, remote);
    return remote;
  }

  polyrail::Endpoint& endpoint_;
  Region recent_;
  Remote recent_remote_;
  std::unordered_map<Region, Remote, Hash> remotes_;
  std::deque<Region> oldest_first_;
};

}  // namespace polyrail::fi
