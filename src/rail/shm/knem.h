// The KNEM driver: one process pins a region, and any other of the same user copies to or from it,
// with no right to trace the first. Any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "memory/registrar.h"
#include "os/fd.h"

namespace polyrail::rail::shm {

class Knem final : public memory::Registrar {
 public:
  static constexpr std::size_t max_parts = 1024;

  // Gives null if the driver is absent or unusable. Then `why_not` says why, with the remedy.
  static std::unique_ptr<Knem> open(std::string& why_not);

  [[nodiscard]] Facts facts() const noexcept override;
  // The key is the region's cookie. The driver gives it to the next region once this one is gone,
  // and does not wait for running copies.
  int pin(ConstBytes range, Access access, memory::Pin& made) noexcept override;
  void unpin(const memory::Pin& pin) noexcept override;

  // Copies between `local`, which the CPU must be able to reach, and the region `cookie` from
  // `offset` on. Returns 0 or errno: ERANGE beyond `region_bytes`, E2BIG for more than `max_parts`,
  // EPERM for a region of another real user's, EFAULT for local memory that cannot be read, and EIO
  // for a copy that the driver accepted and then failed.
  [[nodiscard]] int copy(bool write, std::span<const Bytes> local, std::uint64_t cookie,
                         std::uint64_t offset, std::uint64_t region_bytes) const noexcept;

 private:
  explicit Knem(os::Fd device) : device_(std::move(device)) {}
  int try_out() noexcept;

  os::Fd device_;
};

}  // namespace polyrail::rail::shm
