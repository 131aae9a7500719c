// The optional part of a link whose two ends may share GPU memory. The copies are the engine's; the
// link passes descriptors, and makes a region's revocation wait for them.
#pragma once

#include <memory>
#include <string_view>

#include "memory/region_descriptor.h"
#include "os/fd.h"
#include "rail/window.h"

namespace polyrail::rail {

struct Traffic;

// While one exists, the revocation of the peer's region does not complete.
class Visit : Immovable {
 public:
  virtual ~Visit() = default;

  virtual void count(wire::Verb verb) noexcept = 0;
};

class GpuPath : Immovable {
 public:
  // Then its addresses are ours, and nothing has to be mapped.
  [[nodiscard]] virtual bool same_process() const noexcept = 0;
  [[nodiscard]] virtual bool same_user() const noexcept = 0;
  // Whether the peer lives, and still holds its end. What was read from one that does not means
  // nothing.
  [[nodiscard]] virtual bool is_open() const noexcept = 0;
  // The endpoint's row for copies between GPUs.
  virtual Traffic& traffic() = 0;

  // A descriptor arrives before any frame that is sent after it. An empty one was lost.
  [[nodiscard]] virtual bool pass(const os::Fd& file) noexcept = 0;
  [[nodiscard]] virtual os::Fd take() noexcept = 0;

  // As DirectPath::admit().
  virtual void admit() = 0;
  // Both are for a region on a GPU, once the peer has admitted us.
  [[nodiscard]] virtual CopyResult look(const memory::RegionDescriptor& descriptor) noexcept = 0;
  // Null unless look() would give FIN, and while too many other regions are being visited.
  [[nodiscard]] virtual std::unique_ptr<Visit> visit(
      const memory::RegionDescriptor& descriptor) = 0;

 protected:
  ~GpuPath() = default;
};

}  // namespace polyrail::rail
