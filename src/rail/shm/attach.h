// Cross-memory attach to one peer: whether it works, by a real probe, and the copies themselves.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>
#include <string>

#include "rail/shm/connection.h"

namespace polyrail::rail::shm {

class Attach {
 public:
  explicit Attach(const Connection& connection) : connection_(connection) {}

  // Once the peer has sent a frame.
  void probe() noexcept;
  // Names a ptracer if Yama refused the peer, and probes again if the peer has done so for us.
  void overcome_yama(bool may_name_ptracer);

  [[nodiscard]] bool can_read() const noexcept { return read_error_ == 0; }
  [[nodiscard]] bool can_write() const noexcept { return read_error_ == 0 && write_error_ == 0; }
  [[nodiscard]] std::string why_not() const;

  // All of it, or false. A refusal that is not about this one buffer is remembered.
  bool read(Bytes local, std::uint64_t remote) noexcept;
  bool write(ConstBytes local, std::uint64_t remote) noexcept;

 private:
  const Connection& connection_;
  int read_error_ = ENOTCONN;
  int write_error_ = 0;
  bool considered_inviting_ = false;
  bool probed_again_ = false;
};

}  // namespace polyrail::rail::shm
