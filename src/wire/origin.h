// Which process an endpoint belongs to, as people know it. It only informs: nothing is decided by
// it but what goes in the log.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace polyrail::wire {

inline constexpr std::uint32_t no_rank = UINT32_MAX;

struct Origin {
  std::uint32_t rank = no_rank;  // in its job
  std::uint32_t pid = 0;         // 0: not told
  std::array<char, 64> host{};   // its name, up to the first zero if there is one
};

// Gives a text such as "rank 3, host node7, pid 4242", which is printable whatever a peer has sent.
// It leaves out what was not told.
std::string to_string(const Origin& origin);

}  // namespace polyrail::wire
