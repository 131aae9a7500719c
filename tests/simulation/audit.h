// Looks inside a node for what no completion would show: queues that grow, and what is left behind.
#pragma once

#include "simulation/world.h"

namespace polyrail::sim {

// At any time. `operations` is the most that one pair of nodes ever posts.
void check_bounds(const Node& node, std::size_t cables, std::size_t operations);
// Null if its channels hold nothing for any operation; else what they hold, in words.
[[nodiscard]] const char* leftover(const Node& node);
void check_closed(Node& node);
// That they follow each other as insight.h says, and add up to the links that the node has.
void check_events(const Node& node, bool pairing);

}  // namespace polyrail::sim
