// Which of our interfaces to join to which of a peer's. docs/links.md gives the rules.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "wire/address_info.h"

namespace polyrail::rail::tcp {

// Of the 256 lanes that a channel may have, each side may pick this many.
inline constexpr std::size_t max_pairs = 120;

// Places in the two lists of addresses.
struct Pair {
  std::size_t ours = 0;
  std::size_t theirs = 0;

  friend bool operator==(const Pair&, const Pair&) = default;
};

// `has_route` says whether our address reaches theirs through its own interface.
std::vector<Pair> pair_up(std::span<const wire::Ip> ours, std::span<const wire::Ip> theirs,
                          const std::function<bool(Pair)>& has_route);

}  // namespace polyrail::rail::tcp
