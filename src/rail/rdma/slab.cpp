#include "rail/rdma/slab.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/bytes.h"
#include "os/system.h"

namespace polyrail::rail::rdma {
namespace {

// Queues, other ports and other endpoints are charged to the same limit.
std::size_t buffers_within_limit(std::size_t stride) {
  return os::locked_memory_limit() / 16 / stride;
}

}  // namespace

// An odd number of lines apart, so that the first lines of all buffers do not share a cache set.
Slab::Slab(memory::RegistrationCache& cache, std::size_t buffer_bytes, std::size_t most,
           std::size_t least)
    : stride_(round_up(buffer_bytes, 64) | 64U),
      count_(std::clamp(buffers_within_limit(stride_), least, most)) {
  const std::size_t bytes = round_up(count_ * stride_, os::page_bytes());
  const std::string failure = fmt::format("cannot make {} bytes of packet buffers", bytes);
  const os::Fd file = os::make_shared_memory(bytes);
  if (!file || !memory_.map(file, bytes)) os::throw_error(failure);
  for (;; count_ = std::max(count_ / 2, least)) {
    int error = 0;
    registration_ = cache.hold_own({memory_.data(), count_ * stride_}, Access::write, error);
    if (registration_) return;
    if (error != ENOMEM || count_ == least)
      throw_failure(fmt::format("cannot pin {} bytes of packet buffers", count_ * stride_), error);
  }
}

}  // namespace polyrail::rail::rdma
