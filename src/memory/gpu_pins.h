// One device's pins of GPU memory. A pin keeps its memory allocated even after it is freed, and
// nothing tells of that, so an idle one is kept only briefly. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/time.h"
#include "device/placement.h"
#include "memory/borrowers.h"
#include "memory/registrar.h"
#include "os/fd.h"

namespace polyrail::memory {

// A dmabuf of these pages of an allocation, or none.
using ExportDmabuf = std::function<os::Fd(const device::Allocation&, ConstBytes)>;

// What one pin is to hold. The buffer is not empty.
struct PinRequest {
  ConstBytes buffer;
  const device::Allocation* allocation = nullptr;  // that holds it; null for host memory
  Access access = Access::none;
  Borrower peer = Borrower::unknown;  // who gets the key of a pin for reading
};

class GpuPins : Immovable {
 public:
  explicit GpuPins(Registrar& registrar) noexcept : registrar_(registrar) {}

  // A pin for reading has only the buffer, and one for writing the whole allocation. It must not
  // outlive the registrar. Null and errno on failure.
  std::shared_ptr<const Pin> acquire(const PinRequest& request, const ExportDmabuf& export_dmabuf,
                                     int& error);
  // Pins exactly the buffer, with a pin that nobody else gets.
  std::shared_ptr<const Pin> hold(const PinRequest& request, const ExportDmabuf& export_dmabuf,
                                  int& error);
  // Lets go of the pins that overlap `extent`.
  void forget(os::Extent extent) noexcept;
  // Lets go of the pins that have not been asked for of late. Returns when to call it again.
  Time expire(Time now) noexcept;

 private:
  struct Entry {
    wire::RailKey allocation;
    os::Extent extent;
    Access access = Access::none;
    Borrowers borrowers{};
    std::shared_ptr<const Pin> pin{};  // null if it was refused
    int error = 0;
    bool fresh = true;
  };

  Registrar& registrar_;
  std::atomic<Time> look_at_{never};  // relaxed: it only spares the mutex
  std::mutex mutex_;
  std::vector<Entry> entries_;  // the oldest first
};

}  // namespace polyrail::memory
