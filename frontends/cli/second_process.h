// A forked process that cannot outlive this one, and a socket to it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <utility>

#include "base/immovable.h"
#include "descriptor.h"

namespace polyrail::cli {

class SecondProcess : Immovable {
 public:
  // Runs `body` in the child with its end of a stream socket; its result is the exit status. Call
  // this from the main thread, before any other thread or any Context exists.
  explicit SecondProcess(const std::function<int(Descriptor)>& body);
  // Kills the child, unless join() has seen it end.
  ~SecondProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  Descriptor take_socket() { return std::move(socket_); }
  // Waits for the child. Throws unless it succeeded.
  void join();

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
};

}  // namespace polyrail::cli
