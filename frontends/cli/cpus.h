// Which CPUs a process runs on.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

namespace polyrail::cli {

using Cpus = std::vector<unsigned>;

// Parses "0,1" or "0-3,8". Throws for anything else.
Cpus parse_cpus(std::string_view text);

// Splits the list in halves, for two processes. A single CPU goes to both.
std::pair<Cpus, Cpus> share_out(const Cpus& cpus);

// Pins the calling thread, and so every thread that it starts later. An empty list does nothing.
void pin(const Cpus& cpus);

}  // namespace polyrail::cli
