// Judges a connection by the kernel's own acknowledgements, which go on while the peer is stopped.
#pragma once

#include <cstdint>

#include "rail/rail.h"

namespace polyrail::rail::tcp {

class SilenceMeter {
 public:
  void prepare(int socket) noexcept;
  Health measure(int socket, Time now) noexcept;
  // Whether the last silence measured was longer than an acknowledgement is held back.
  [[nodiscard]] bool is_silent() const noexcept {
    return silence_ > allowance_ + std::chrono::milliseconds(50);
  }

 private:
  Duration allowance_{};  // for acknowledgements that the peer's kernel may hold back
  Duration silence_{};
  std::uint64_t progress_ = 0;
  Time waiting_at_ = never;  // the last measurement, if it found the link waiting
};

// Whether the socket's latest retry or probe has had no answer.
bool is_unanswered(int socket) noexcept;

}  // namespace polyrail::rail::tcp
