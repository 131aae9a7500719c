// The optional part of a link whose two ends may share GPU memory. The copies are the engine's; the
// link passes descriptors, and makes a region's revocation wait for the copies.
#pragma once

#include <memory>

#include "os/fd.h"
#include "rail/direct.h"

namespace polyrail::rail {

struct Services;
struct Traffic;

// While a visit exists, the revocation of the peer's region does not complete.
class Visit : Immovable {
 public:
  virtual ~Visit() = default;

  memory::DirectoryEntry* entry = nullptr;  // where the region's operations are counted
};

class GpuPath : Immovable {
 public:
  // The defaults are for a link to the endpoint itself. A peer in our own process has our
  // addresses, and nothing has to be mapped.
  [[nodiscard]] virtual bool same_process() const noexcept { return true; }
  [[nodiscard]] virtual bool same_user() const noexcept { return true; }
  [[nodiscard]] virtual bool is_open() const noexcept { return true; }
  // Gives the endpoint's row for copies between GPUs.
  [[nodiscard]] Traffic& traffic() const;

  // A descriptor arrives before any frame that is sent after it. An empty one was lost.
  [[nodiscard]] virtual bool pass(const os::Fd& /*file*/) noexcept { return false; }
  [[nodiscard]] virtual os::Fd take() noexcept { return {}; }

  // Checks the key of a region on a GPU, which the peer has shared with us.
  [[nodiscard]] virtual CopyResult look(const memory::RegionDescriptor& descriptor) noexcept = 0;
  // Gives null unless look() would give `done`, and while too many other regions are being visited.
  [[nodiscard]] virtual std::unique_ptr<Visit> visit(
      const memory::RegionDescriptor& descriptor) = 0;

  const Services& services;
  // Shares regions with the peer, even if a setting keeps host memory from being copied directly.
  // A link to the endpoint itself has none.
  DirectPath* const host;

 protected:
  GpuPath(const Services& given, DirectPath* host_path) noexcept
      : services(given), host(host_path) {}
  ~GpuPath() = default;
};

}  // namespace polyrail::rail
