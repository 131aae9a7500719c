#include "rail/tcp/pacer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "os/system.h"
#include "rail/tcp/sockets.h"

namespace polyrail::rail::tcp {
namespace {

constexpr std::size_t shortest_chunk = std::size_t{16} << 10U;
// A chunk takes between half of this and all of it to leave.
constexpr Duration chunk_time = std::chrono::milliseconds(1);
constexpr std::size_t queued_chunks = 4;
// A sample has to be longer than the queue, which takes its first chunks at once.
constexpr std::size_t sample_chunks = 4 * queued_chunks;

}  // namespace

void Pacer::begin_chunk(std::size_t length) noexcept {
  begun_at_ = os::now();
  sample_bytes_ += static_cast<std::uint32_t>(length);
}

void Pacer::before_write(int socket) noexcept {
  if (blocked_ && !ran_dry_ && begun_at_ != never) ran_dry_ = unsent_bytes(socket) == 0;
}

void Pacer::after_write(int socket, bool blocked) noexcept {
  blocked_ = blocked;
  if (blocked || begun_at_ == never) return;
  sample_time_ += os::now() - std::exchange(begun_at_, never);
  if (sample_bytes_ < sample_chunks * chunk_bytes_ && sample_time_ < sample_chunks * chunk_time)
    return;
  const std::size_t bytes = std::exchange(sample_bytes_, 0);
  const Duration time = std::max(std::exchange(sample_time_, {}), Duration(1));
  // A queue that has run dry was too short for how long this thread stays away, whatever the rate.
  const std::size_t fitting = std::exchange(ran_dry_, false)
                                  ? longest_
                                  : static_cast<std::size_t>(chunk_time * bytes / time);
  const std::size_t most = std::min(2 * chunk_bytes_, longest_);
  resize(socket, std::bit_floor(std::clamp(fitting, shortest_chunk, most)));
}

void Pacer::stop(int socket) noexcept {
  begun_at_ = never;
  resize(socket, longest_);
}

void Pacer::resize(int socket, std::size_t chunk_bytes) noexcept {
  if (chunk_bytes == chunk_bytes_) return;
  chunk_bytes_ = static_cast<std::uint32_t>(chunk_bytes);
  limit_unsent(socket, chunk_bytes != longest_ ? queued_chunks * chunk_bytes : 0);
}

}  // namespace polyrail::rail::tcp
