// Lets a thread sleep until its worker has something to do, or is signalled.
#pragma once

#include <polyrail/endpoint.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <utility>

#include "os/poller.h"

namespace polyrail::ucp {

class Wakeup {
 public:
  Wakeup(Endpoint& endpoint, const ucp_worker_params_t& params);  // throws Error

  [[nodiscard]] int descriptor() const noexcept { return poller_.descriptor(); }
  // Gives UCS_ERR_BUSY if there is no time to sleep.
  ucs_status_t arm() noexcept;
  // This alone needs no turn. The bell comes first, so that the flag never leaves it ringing.
  void signal() noexcept {
    bell_.ring();
    signalled_.store(true);
  }
  void signal_if_armed() noexcept {
    if (std::exchange(armed_, false)) signal();
  }

 private:
  Endpoint& endpoint_;
  os::Bell bell_;
  os::Poller poller_;
  std::atomic<bool> signalled_{false};
  bool armed_ = false;
};

}  // namespace polyrail::ucp
