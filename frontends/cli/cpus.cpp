// Parses CPU lists and sets affinity.
#include "cpus.h"

#include <sched.h>

#include <cstddef>

#include "fail.h"
#include "text.h"

namespace polyrail::cli {

Cpus parse_cpus(std::string_view text) {
  Cpus cpus;
  for (const auto item : split(text, ',')) {
    const auto ends = split(item, '-');
    const auto first = parse_count(ends.front());
    const auto last = parse_count(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last >= CPU_SETSIZE) {
      fail("--cpus: '{}' is not a list of CPUs below {}, such as 0,1 or 0-3", text, CPU_SETSIZE);
    }
    for (auto cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<unsigned>(cpu));
  }
  return cpus;
}

std::pair<Cpus, Cpus> share_out(const Cpus& cpus) {
  if (cpus.size() < 2) return {cpus, cpus};
  const auto middle = cpus.begin() + static_cast<std::ptrdiff_t>(cpus.size() / 2);
  return {{cpus.begin(), middle}, {middle, cpus.end()}};
}

void pin(const Cpus& cpus) {
  if (cpus.empty()) return;
  cpu_set_t set{};
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  // The kernel drops CPUs that we may not use, and complains only if none is left.
  if (sched_setaffinity(0, sizeof set, &set) != 0 || sched_getaffinity(0, sizeof set, &set) != 0) {
    fail("--cpus: cannot run on CPU {}: {}", cpus.front(),
         errno == EINVAL ? "it is absent or not allowed" : error_text());
  }
  for (const unsigned cpu : cpus) {
    if (!CPU_ISSET(cpu, &set))
      fail("--cpus: cannot run on CPU {}: it is absent or not allowed", cpu);
  }
}

}  // namespace polyrail::cli
