// Cross-memory attach to one peer: whether it works, by a real probe, and the copies themselves.
#pragma once

#include <cstdint>
#include <string>

#include "rail/shm/connection.h"
#include "rail/window.h"

namespace polyrail::rail::shm {

class Attach {
 public:
  explicit Attach(const Connection& connection) : connection_(connection) {}

  // Tries to read the peer's memory. The peer has to have sent a frame.
  void probe() noexcept;
  // Names a ptracer if Yama refused the peer, and probes again if the peer has done so for us.
  // Returns whether it probed.
  bool overcome_yama(bool may_name_ptracer);

  [[nodiscard]] bool can_read() const noexcept { return read_error_ == 0; }
  [[nodiscard]] bool may_yet_work() const noexcept {
    return read_error_ == EPERM && !probed_again_;
  }
  // Whether a copy has found no address space: the peer is exiting, though its socket may be open.
  [[nodiscard]] bool peer_has_gone() const noexcept { return peer_has_gone_; }
  [[nodiscard]] std::string why_not() const;
  // Gives the likely cause and the remedy, to follow the news that the kernel denies attach.
  [[nodiscard]] const std::string& why_denied() const;

  // Copies all of the stretches, or gives false. A refusal that is not about one buffer is
  // remembered.
  bool copy(Direction direction, std::span<const Stretch> stretches) noexcept;

 private:
  const Connection& connection_;
  int read_error_ = ENOTCONN;
  int write_error_ = 0;
  bool considered_inviting_ = false;
  bool probed_again_ = false;
  bool peer_has_gone_ = false;
  mutable std::string why_denied_;  // found once, since every fall-back asks
};

}  // namespace polyrail::rail::shm
