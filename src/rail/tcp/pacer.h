// Keeps what a link has queued to a few milliseconds' worth, since whatever is sent next has to
// wait behind it. It sizes the chunks, and the kernel's queue of unsent bytes, by how fast chunks
// leave.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.h"

namespace polyrail::rail::tcp {

class Pacer {
 public:
  explicit Pacer(std::uint32_t longest_chunk) noexcept
      : longest_(longest_chunk), chunk_bytes_(longest_chunk) {}

  // This is a power of two.
  [[nodiscard]] std::size_t chunk_bytes() const noexcept { return chunk_bytes_; }

  void begin_chunk(std::size_t length) noexcept;
  // These two surround each write while the link has a chunk.
  void before_write(int socket) noexcept;
  void after_write(int socket, bool blocked) noexcept;
  // Lifts the limits, for a chunk that is not to be timed.
  void stop(int socket) noexcept;

 private:
  void resize(int socket, std::size_t chunk_bytes) noexcept;

  std::uint32_t longest_;
  std::uint32_t chunk_bytes_;
  // A sample is a run of chunks, and the time for which the link had one of them to write.
  std::uint32_t sample_bytes_ = 0;
  bool blocked_ = false;
  bool ran_dry_ = false;  // in this sample, the kernel had sent everything before we came back
  Duration sample_time_{};
  Time begun_at_ = never;
};

}  // namespace polyrail::rail::tcp
