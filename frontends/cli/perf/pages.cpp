// Shuffles a list of pages. Each page is one message of the pattern.
#include "perf/pages.h"

#include <numeric>
#include <random>
#include <utility>

#include "perf/pattern.h"

namespace polyrail::cli {

Pages::Pages(const Round& round, Role role) : round_(round), list_(round.pages) {
  std::iota(list_.begin(), list_.end(), 0);
  // std::shuffle would not do, since its order differs from one standard library to another.
  std::mt19937_64 random{static_cast<std::uint64_t>(role)};
  for (std::size_t left = list_.size(); left > 1; --left) {
    std::swap(list_[left - 1], list_[random() % left]);
  }
}

void Pages::fill(Bytes buffer, std::uint64_t transfer) const {
  std::uint64_t message = transfer * list_.size();
  for (const std::size_t page : list_) {
    Pattern{round_.number, message++}.fill(buffer.subspan(page * round_.size, round_.size));
  }
}

void Pages::check(ConstBytes buffer, std::uint64_t transfer) const {
  std::uint64_t message = transfer * list_.size();
  for (const std::size_t page : list_) {
    Pattern{round_.number, message++}.check(buffer.subspan(page * round_.size, round_.size));
  }
}

}  // namespace polyrail::cli
