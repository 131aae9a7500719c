// Keeps memory pinned for its next use, for as long as its pages are sure to be the same.
// Thread-safe. docs/registration.md says what is cached and what is not.
#pragma once

#include <polyrail/insight.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "memory/fork_canary.h"
#include "memory/pin_table.h"
#include "memory/registrar.h"
#include "memory/watches.h"

namespace polyrail::memory {

class RegistrationCache;

// Holds a pinned range in use. It must not outlive its cache.
class Registration {
 public:
  Registration() = default;

  explicit operator bool() const noexcept { return entry_ != nullptr; }
  // These describe the pinned range, which starts at or before the buffer. All are 0 for an empty
  // registration.
  [[nodiscard]] std::uint64_t base() const noexcept { return *this ? entry_->extent.begin : 0; }
  [[nodiscard]] std::uint64_t length() const noexcept { return *this ? entry_->extent.size() : 0; }
  [[nodiscard]] std::uint64_t key() const noexcept { return *this ? entry_->pin.key : 0; }

 private:
  friend class RegistrationCache;

  struct Release {
    RegistrationCache* cache;

    void operator()(PinTable::Entry* entry) const noexcept;
  };

  Registration(RegistrationCache& cache, PinTable::Entry* entry) : entry_(entry, {&cache}) {}

  std::unique_ptr<PinTable::Entry, Release> entry_;
};

class RegistrationCache : Immovable {
 public:
  struct Bounds {
    std::uint64_t alignment = 0;  // a power of two, and at least a page
    std::uint64_t entries = 0;
    std::uint64_t bytes = 0;
  };

  // Throws Error.
  RegistrationCache(Registrar& registrar, UnmapMonitor& monitor, const Bounds& bounds);
  // Makes a cache that is not enabled, and registers afresh each time.
  RegistrationCache(Registrar& registrar, std::string why_not);

  // Pins a buffer, which is not empty, for one transfer. On failure the result is empty, and
  // `error` is errno or an objection. `peer` is the one who gets the key of a pin for reading.
  Registration acquire(ConstBytes buffer, Access access, int& error,
                       Borrower peer = Borrower::unknown) noexcept;
  // Pins exactly the buffer for any number of transfers, with a pin that nobody else gets and that
  // ends with its release.
  Registration hold(ConstBytes buffer, Access access, int& error) noexcept;
  // As hold(), for shared memory that the library has made itself, and which needs no vetting.
  Registration hold_own(ConstBytes buffer, Access access, int& error) noexcept;

  // Gives what acquire() would cost now. Asking counts as no use.
  Cost cost(ConstBytes buffer, Access access) noexcept;
  // Unpins what has lost its memory, as acquire() does first. False if the cache was busy.
  bool tidy() noexcept;
  // Drops the entries that overlap `extent`, GPU memory's too.
  void forget(os::Extent extent) noexcept;

  // Explains to people why a pin of so many bytes gave this error.
  [[nodiscard]] std::string explain(std::size_t bytes, bool on_gpu, int error) const;
  CacheInfo describe();
  [[nodiscard]] Registrar& registrar() const noexcept { return registrar_; }

 private:
  friend class Registration;

  // All but release() need the mutex held.
  void release(PinTable::Entry& entry) noexcept;
  void catch_up() noexcept;
  void invalidate(const os::MemoryChange& change) noexcept;
  std::optional<os::Extent> watch(os::Extent buffer) noexcept;
  PinTable::Entry* pin_widened(os::Extent buffer, Access access, os::Extent watched) noexcept;
  PinTable::Entry* pin_exactly(os::Extent buffer, Access access, bool keep, int& error) noexcept;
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
  std::optional<Watches> watches_;    // if it has a monitor
  std::optional<ForkCanary> canary_;  // if also a fork spoils its pins
};

inline void Registration::Release::operator()(PinTable::Entry* entry) const noexcept {
  cache->release(*entry);
}

}  // namespace polyrail::memory
