// What is known of buffers that lie in GPU memory. Nothing in this folder calls a driver.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/immovable.h"
#include "wire/frame.h"

namespace polyrail::device {

// Says how another process can map an allocation. The values are kinds of rail key.
enum class Sharing : std::uint8_t {
  handle = wire::rail_key::gpu_handle,
  descriptors = wire::rail_key::gpu_descriptors,
  none = wire::rail_key::gpu_private,
};

// Describes the allocation that holds a buffer. For VMM memory, that is a run of physical
// allocations.
struct Allocation {
  struct Piece {
    std::uint64_t base = 0;
    std::uint64_t id = 0;  // the driver's name for what lies there
  };

  std::uint64_t base = 0;
  std::uint64_t bytes = 0;     // 0 stands for host memory
  std::uint64_t identity = 0;  // changes whenever other memory comes to lie at any of its addresses
  std::vector<Piece> pieces{};  // in order
  Sharing sharing = Sharing::none;
  int device = 0;
  std::uintptr_t context = 0;  // the driver's, in which the application works on it
  bool ordinary = true;        // our kernel can reach it: it is of no context but the primary one

  [[nodiscard]] wire::RailKey key() const noexcept {
    return {
        .kind = static_cast<std::uint8_t>(sharing), .base = base, .length = bytes, .key = identity};
  }
};

// Describes the memory of an operation or a region, of which at least some is on a GPU.
struct Placement {
  std::vector<Allocation> allocations;  // a region has one for each of its places
  int device = -1;                      // of the first allocation on a GPU
  bool uniform = true;                  // a kernel on that device can reach all of it
  bool spread = false;                  // over several GPUs

  void add(const std::optional<Allocation>& allocation);
};

class Locator {
 public:
  // Returns nothing for host memory. The buffer must not be empty. Throws Error.
  virtual std::optional<Allocation> locate(ConstBytes buffer, MemoryKind hint) = 0;
  // Returns whether the driver has neither memory nor a reservation at the buffer's address. Throws
  // Error.
  virtual bool is_foreign(ConstBytes /*buffer*/) { return false; }
  // Returns whether the buffer is managed memory. That counts as the host's, since the CPU may
  // touch it. But nothing may pin it: the driver moves its pages without notice, and a pin would
  // keep the old ones.
  virtual bool migrates(ConstBytes /*buffer*/) noexcept { return false; }
  // Returns whether any call has ever found managed memory. It asks no driver.
  [[nodiscard]] virtual bool has_met_managed() const noexcept { return false; }

 protected:
  ~Locator() = default;
};

// Finds the placement of any number of buffers, and asks once for each allocation.
class Survey {
 public:
  Survey(Locator& locator, MemoryKind hint) noexcept : locator_(locator), hint_(hint) {}

  // Throws Error.
  void add(ConstBytes buffer);
  // Returns null if all buffers are host memory.
  [[nodiscard]] std::shared_ptr<const Placement> take();

 private:
  Locator& locator_;
  MemoryKind hint_;
  Placement placement_;
  std::map<std::uint64_t, std::uint64_t> known_;  // the base of each allocation, by its end
};

// A marker is a point in one of the application's streams.
class Marker : Immovable {
 public:
  virtual ~Marker() = default;

  // Returns whether the work before the marker is done. Throws Error.
  [[nodiscard]] virtual bool passed() = 0;
};

// Holds what sets an operation apart from one on host memory that is ready.
struct Use {
  std::shared_ptr<const Placement> placement{};
  std::shared_ptr<Marker> after{};

  explicit operator bool() const noexcept { return placement || after; }
};

}  // namespace polyrail::device
