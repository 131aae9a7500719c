// The processes of a test. Fork them before making a Context, while there is only one thread.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "support/line.h"

namespace polyrail::test {

// Runs `body` in a forked process, which dies with its parent. A failed expectation, an exception,
// a crash or a sanitizer's finding there fails the test.
class Child {
 public:
  explicit Child(const std::function<void(Line&)>& body);
  // Joins, or kills if an exception is on its way.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Line& line() { return line_; }

  // Each of these returns once it has taken effect.
  void stop();
  void resume();
  void kill();
  void join(Clock::duration allowed = patience);
  // For a child that stops itself.
  void await_stop();
  // For a child that is to die of `signal`.
  void await_death(int signal);

 private:
  int await_change(int options, Clock::duration allowed);

  Line line_;
  pid_t pid_ = 0;
  bool running_ = true;
};

// Runs a test's body in a process of its own and, where that is permitted, in a network namespace
// of its own. So it may change either for good.
void isolated(const std::function<void()>& body, Clock::duration allowed = 5 * patience);

// Thrown within isolated(), it skips the test.
struct Skip {
  std::string reason;
};

// Ends a child at once: no destructor runs.
[[noreturn]] void exit_now();

}  // namespace polyrail::test
