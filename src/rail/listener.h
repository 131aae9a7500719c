// A listening socket. When it cannot accept, as at the open-file limit, it rests instead of
// spinning.
#pragma once

#include "base/immovable.h"
#include "os/poller.h"
#include "rail/poll_set.h"
#include "rail/services.h"

namespace polyrail::rail {

class Listener final : os::Watcher, Immovable {
 public:
  // `socket` is bound. Raises `needs_poll` whenever it becomes ready. Throws Error.
  Listener(const Services& services, os::Fd socket, PollFlag& needs_poll);
  ~Listener();

  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }
  // Gives `take` some of the connections that wait, without blocking. Returns whether there was
  // one.
  template <typename Take>
  bool accept(Take take) {
    if (!ready_) return false;
    for (std::size_t count = 0; count < batch_; ++count) {
      os::Fd socket = accept_one();
      if (!socket) return count != 0;
      take(std::move(socket));
    }
    return true;
  }
  // Ends a rest that is over.
  void attend(Time now) noexcept;
  [[nodiscard]] Time resting_until() const noexcept { return resting_until_; }

 private:
  void on_ready(std::uint32_t /*events*/) noexcept override {
    ready_ = true;
    needs_poll_.raise();
  }
  os::Fd accept_one() noexcept;
  void rest(int error) noexcept;

  const Services& services_;
  os::Fd socket_;
  PollFlag& needs_poll_;
  std::size_t batch_;
  bool ready_ = false;
  bool warned_ = false;
  Time resting_until_ = never;
};

}  // namespace polyrail::rail
