// Judges a connection by the kernel's own acknowledgements, which go on while the peer is stopped.
#pragma once

#include <cstdint>

#include "rail/rail.h"

namespace polyrail::rail::tcp {

class SilenceMeter {
 public:
  Health measure(int socket, Time now) noexcept;
  // As last measured, for longer than an acknowledgement is held back.
  [[nodiscard]] bool is_silent() const noexcept { return silence_ > std::chrono::milliseconds(50); }

 private:
  Duration silence_{};
  std::uint64_t progress_ = 0;
  Time waiting_since_ = never;  // with no progress
};

// Whether its latest retry or probe has had no answer.
bool is_unanswered(int socket) noexcept;

}  // namespace polyrail::rail::tcp
