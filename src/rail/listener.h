// A listening socket. When it cannot accept, as at the open-file limit, it rests instead of
// spinning.
#pragma once

#include "base/pinned.h"
#include "os/poller.h"
#include "rail/services.h"

namespace polyrail::rail {

// So that a flood of callers cannot hold up the peers that are connected.
inline constexpr int accepts_per_poll = 64;

class Listener final : os::Watcher, Pinned {
 public:
  // `socket` is bound. Sets `needs_poll` whenever it becomes ready. Throws Error.
  Listener(const Services& services, os::Fd socket, bool& needs_poll);
  ~Listener();

  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }
  [[nodiscard]] bool ready() const noexcept { return ready_; }
  // The next connection, not blocking; or nothing.
  os::Fd accept() noexcept;
  // Ends a rest that is over.
  void attend(Time now) noexcept;
  [[nodiscard]] Time resting_until() const noexcept { return resting_until_; }

 private:
  void on_ready(std::uint32_t /*events*/) noexcept override { ready_ = needs_poll_ = true; }
  void rest(int error) noexcept;

  const Services& services_;
  os::Fd socket_;
  bool& needs_poll_;
  bool ready_ = false;
  bool warned_ = false;
  Time resting_until_ = never;
};

}  // namespace polyrail::rail
