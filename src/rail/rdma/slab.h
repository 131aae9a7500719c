// Buffers of one size that a device can reach, in memory that no fork shares or copies.
#pragma once

#include "memory/registration_cache.h"
#include "os/mapping.h"
#include "rail/rdma/nic.h"

namespace polyrail::rail::rdma {

class Slab : Immovable {
 public:
  // Makes `most` buffers, or as few as `least` where the limit on locked memory is low. The slab
  // counts towards the cache's bounds, and evicts from it. Throws Error.
  Slab(memory::RegistrationCache& cache, std::size_t buffer_bytes, std::size_t most,
       std::size_t least);

  [[nodiscard]] std::size_t size() const noexcept { return count_; }
  [[nodiscard]] std::byte* buffer(std::size_t index) const noexcept {
    return memory_.data() + (index * stride_);
  }
  [[nodiscard]] std::uint32_t key() const noexcept { return local_key(registration_.key()); }

 private:
  std::size_t stride_;
  std::size_t count_;
  os::Mapping memory_;
  memory::Registration registration_;
};

}  // namespace polyrail::rail::rdma
