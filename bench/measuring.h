// What the benchmarks of memory and scale share.
#pragma once

#include <malloc.h>
#include <polyrail/polyrail.h>

#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

#include "fail.h"
#include "second_process.h"
#include "text.h"

namespace polyrail::bench {

inline constexpr std::chrono::seconds patience{30};

inline void report(std::string_view name, double value) {
  cli::print(fmt::format(R"({{"name":"{}","value":{:.3f}}})"
                         "\n",
                         name, value));
}

inline double resident_bytes() {
  // Freed memory that stayed resident would hide the next allocations.
  malloc_trim(0);
  std::ifstream rollup{"/proc/self/smaps_rollup"};
  double kibibytes = 0;
  for (std::string word; rollup >> word;) {
    if (word == "Rss:" && rollup >> kibibytes) return kibibytes * 1024;
  }
  cli::fail("cannot read /proc/self/smaps_rollup");
}

inline void require(Status status) {
  if (status != Status::ok) cli::fail("an operation failed: {}", to_string(status));
}

inline void complete(Endpoint& endpoint, Request request) {
  require(endpoint.wait(request, patience).status);
}

// So that no measurement inherits the heap or the threads of another.
inline void in_own_process(const std::function<void()>& measure) {
  cli::SecondProcess{[&measure](Descriptor /*socket*/) {
    measure();
    return 0;
  }}.join();
}

}  // namespace polyrail::bench
