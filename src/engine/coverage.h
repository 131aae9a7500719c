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

  void add(std::uint64_t from, std::uint64_t to) {
    if (from > prefix_) {
      std::uint64_t& end = islands_[from];
      end = std::max(end, to);
      return;
    }
    prefix_ = std::max(prefix_, to);
    while (!islands_.empty() && islands_.begin()->first <= prefix_) {
      prefix_ = std::max(prefix_, islands_.begin()->second);
      islands_.erase(islands_.begin());
    }
  }

 private:
  std::uint64_t prefix_ = 0;
  std::map<std::uint64_t, std::uint64_t> islands_;  // at most one for each wire::chunk_unit
};

}  // namespace polyrail::engine
