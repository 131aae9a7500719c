// Keeps memory pinned for its next use, for as long as its pages are sure to be the same.
// Thread-safe. docs/registration.md says what is cached and what is not.
#pragma once

#include <polyrail/insight.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "memory/pin_table.h"
#include "memory/registrar.h"
#include "memory/unmap_monitor.h"

namespace polyrail::memory {

class RegistrationCache;

// Holds a pinned range in use. It must not outlive its cache.
class Registration {
 public:
  Registration() = default;
  ~Registration() { release(false); }
  Registration(Registration&& other) noexcept
      : cache_(other.cache_), entry_(std::exchange(other.entry_, nullptr)) {}
  Registration& operator=(Registration&& other) noexcept {
    release(false);
    cache_ = other.cache_;
    entry_ = std::exchange(other.entry_, nullptr);
    return *this;
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  explicit operator bool() const noexcept { return entry_ != nullptr; }
  // Of the pinned range, which starts at or before the buffer. All are 0 for an empty one.
  [[nodiscard]] std::uint64_t base() const noexcept { return *this ? entry_->extent.begin : 0; }
  [[nodiscard]] std::uint64_t length() const noexcept { return *this ? entry_->extent.size() : 0; }
  [[nodiscard]] std::uint64_t key() const noexcept { return *this ? entry_->pin.key : 0; }

  // Releases, and unpins now unless somebody else uses the range.
  void discard() noexcept { release(true); }

 private:
  friend class RegistrationCache;
  Registration(RegistrationCache& cache, PinTable::Entry* entry) : cache_(&cache), entry_(entry) {}
  void release(bool unpin) noexcept;

  RegistrationCache* cache_ = nullptr;
  PinTable::Entry* entry_ = nullptr;
};

class RegistrationCache : Pinned {
 public:
  struct Bounds {
    std::uint64_t alignment = 0;  // a power of two, and at least a page
    std::uint64_t entries = 0;
    std::uint64_t bytes = 0;
  };

  // What a system call found, which holds for every buffer that was mapped before it.
  class Checkpoint {
    friend class RegistrationCache;
    explicit Checkpoint(bool settled) : settled_(settled) {}
    bool settled_;
  };

  RegistrationCache(Registrar& registrar, const UnmapMonitor& monitor, const Bounds& bounds);
  // One that is not enabled, and registers afresh each time.
  RegistrationCache(Registrar& registrar, std::string why_not);

  // `buffer` is not empty. On failure the result is, and `error` is errno.
  Registration acquire(ConstBytes buffer, Access access, int& error) noexcept {
    return acquire(checkpoint(), buffer, access, error);
  }
  // The same in two steps, so that the buffers of one call by the application share the first.
  [[nodiscard]] Checkpoint checkpoint() const noexcept {
    return Checkpoint(monitor_ != nullptr && monitor_->settled());
  }
  Registration acquire(Checkpoint checkpoint, ConstBytes buffer, Access access,
                       int& error) noexcept;

  // What acquire() would take now. It counts as no use.
  Cost cost(ConstBytes buffer, Access access) noexcept;
  // Unpins what has lost its memory, as each of the other calls does first.
  void tidy() noexcept;

  CacheInfo describe();
  [[nodiscard]] Registrar& registrar() const noexcept { return registrar_; }

 private:
  friend class Registration;

  // All but release() need the mutex held.
  void release(PinTable::Entry& entry, bool unpin) noexcept;
  void catch_up() noexcept;
  void invalidate(const os::MemoryChange& change) noexcept;
  std::optional<os::Extent> watch(os::Extent buffer) noexcept;
  void forget_watches(os::Extent extent) noexcept;
  PinTable::Entry* pin_widened(os::Extent buffer, Access access, os::Extent watched) noexcept;
  PinTable::Entry* pin_exactly(os::Extent buffer, Access access, bool watched, int& error) noexcept;
  bool make_room(os::Extent extent) noexcept;
  bool evict(std::uint64_t most) noexcept;

  Registrar& registrar_;
  const UnmapMonitor* const monitor_ = nullptr;
  const Bounds bounds_;
  const std::string detail_;

  std::mutex mutex_;  // held around malloc and free, so never taken by the monitor
  UnmapMonitor::Cursor cursor_;
  std::uint64_t hits_ = 0;
  std::uint64_t misses_ = 0;
  std::uint64_t evictions_ = 0;
  std::uint64_t invalidations_ = 0;
  PinTable table_;
  std::map<std::uint64_t, os::Extent> watched_;  // by end; they do not overlap
};

inline void Registration::release(bool unpin) noexcept {
  if (entry_ != nullptr) cache_->release(*std::exchange(entry_, nullptr), unpin);
}

}  // namespace polyrail::memory
