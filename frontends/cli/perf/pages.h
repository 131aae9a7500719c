// Where the pages of a transfer lie in one side's buffer, and what they hold under --verify.
#pragma once

#include <polyrail/transfer.h>

#include <cstdint>
#include <vector>

#include "perf/plan.h"

namespace polyrail::cli {

// A write or a read is one page.
class Pages {
 public:
  // The pages are a random permutation. The two roles' are independent, and the same on every host.
  Pages(const Round& round, Role role);

  [[nodiscard]] PageList list() const { return list_; }
  void fill(Bytes buffer, std::uint64_t transfer) const;
  // Throws unless each page holds what the other role's fill() gave its counterpart.
  void check(ConstBytes buffer, std::uint64_t transfer) const;

 private:
  Round round_;
  std::vector<std::uint32_t> list_;
};

}  // namespace polyrail::cli
