// Remembers which kinds of news the log has had, where each is worth only one line.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace polyrail::engine {

class ToldOnce {
 public:
  [[nodiscard]] bool has(std::string_view kind) const noexcept {
    return std::ranges::count(kinds_, kind) != 0;
  }
  // Returns true only the first time. The text must last for ever.
  bool is_new(std::string_view kind) {
    if (has(kind)) return false;
    kinds_.push_back(kind);
    return true;
  }

 private:
  std::vector<std::string_view> kinds_;
};

}  // namespace polyrail::engine
