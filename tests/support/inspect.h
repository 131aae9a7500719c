// What this process holds and says, seen from outside the library.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "support/descriptor.h"

namespace polyrail::test {

std::vector<int> open_descriptors();
// Those that have a far end.
std::vector<int> tcp_connections();
std::vector<int> thread_ids();
// The lines of /proc/self/maps that name a memfd.
std::vector<std::string> shared_mappings();
std::size_t resident_bytes();
// Of all threads.
std::chrono::nanoseconds processor_time();

// Collects what is written to stderr while it exists, and passes it on at the end.
class CapturedLog {
 public:
  CapturedLog();
  ~CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::size_t lines_with(std::string_view word) const;

 private:
  Descriptor original_;
  Descriptor file_;
};

}  // namespace polyrail::test
