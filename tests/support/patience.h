// How long tests wait, and how they give up.
#pragma once

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

namespace polyrail::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// GCC defines macros for its sanitizers, and clang has features.
#ifdef __has_feature
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_THREAD__) || HAS_FEATURE(thread_sanitizer)
inline constexpr bool thread_sanitized = true;
#else
inline constexpr bool thread_sanitized = false;
#endif

#if defined(__SANITIZE_ADDRESS__) || HAS_FEATURE(address_sanitizer)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = thread_sanitized;
#endif

// For what must happen. Only a failing test waits this long.
inline constexpr std::chrono::seconds patience = sanitized ? 60s : 20s;
// For what must not happen: long enough for the service thread to have had its turn.
inline constexpr std::chrono::milliseconds a_while = 30ms;

class Deadline {
 public:
  explicit Deadline(std::string awaited, Clock::duration allowed = patience)
      : awaited_(std::move(awaited)), end_(Clock::now() + allowed) {}

  // Throws once the time is up, which fails the test and ends the process's part in it.
  void check() const {
    if (Clock::now() >= end_) throw std::runtime_error("gave up waiting for " + awaited_);
  }

 private:
  std::string awaited_;
  Clock::time_point end_;
};

// For a condition that nothing announces.
template <typename Condition>
void await(const char* what, Condition condition) {
  const Deadline deadline(what);
  while (!condition()) {
    deadline.check();
    std::this_thread::sleep_for(200us);
  }
}

// A gap that is shorter, and more exact, than any sleep.
inline void spin_for(Clock::duration gap) {
  for (const auto end = Clock::now() + gap; Clock::now() < end;) {
  }
}

}  // namespace polyrail::test
