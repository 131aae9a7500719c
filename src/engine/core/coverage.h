// Which bytes of a payload have landed. Chunks may come in any order, twice, or overlapping.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace polyrail::engine {

class Coverage {
 public:
  // Every byte below this has landed.
  [[nodiscard]] std::uint64_t prefix() const noexcept { return prefix_; }

  // Returns how many of these bytes are new.
  std::uint64_t add(std::uint64_t from, std::uint64_t to) {
    from = std::max(from, prefix_);
    if (to <= from) return 0;
    auto island = islands_.upper_bound(from);
    if (island != islands_.begin() && std::prev(island)->second >= from) --island;
    std::uint64_t known = 0;
    for (; island != islands_.end() && island->first <= to; island = islands_.erase(island)) {
      known += island->second - island->first;
      from = std::min(from, island->first);
      to = std::max(to, island->second);
    }
    if (from == prefix_) {
      prefix_ = to;
    } else {
      islands_.emplace_hint(island, from, to);
    }
    return to - from - known;
  }

 private:
  std::uint64_t prefix_ = 0;
  std::map<std::uint64_t, std::uint64_t>
      islands_;  // apart, so at most one for two wire::chunk_unit
};

}  // namespace polyrail::engine
