// A context's regions: making them, finding them by name, and telling when a revoked one is quiet.
// Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "memory/local_region.h"

namespace polyrail::memory {

// A peer that may copy straight into our regions. Any thread may ask it.
class Visitor {
 public:
  // Whether the peer may be writing to the region with this key digest.
  [[nodiscard]] virtual bool touches(std::uint64_t key_digest) const noexcept = 0;
  // Whether the peer may be about to use a pin of ours that it found good before our last fork.
  [[nodiscard]] virtual bool uses_a_pin() const noexcept { return false; }
  // Once this is true, the peer touches nothing ever again.
  [[nodiscard]] virtual bool has_left() const noexcept = 0;

 protected:
  ~Visitor() = default;
};

// What an endpoint that is gone had to keep for a stopped peer: a lease, or a pin.
class Remnant : Immovable {
 public:
  virtual ~Remnant() = default;

  // Once this is true, the remnant is destroyed.
  [[nodiscard]] virtual bool quiet() noexcept = 0;

 private:
  friend class RegionTable;
  std::unique_ptr<Remnant> next_;
};

class RegionTable : Immovable {
 public:
  struct Found {
    Status status = Status::ok;
    std::shared_ptr<LocalRegion> region{};
  };

  // A revocation drops what the caches have of its region. They outlive the table, as the locator
  // does. Without one, all memory is the host's. Throws Error.
  explicit RegionTable(std::span<const std::unique_ptr<RegistrationCache>> caches = {},
                       device::Locator* locator = nullptr);

  [[nodiscard]] Store& store() noexcept { return store_; }

  // Whether the buffer is managed memory, which nothing may pin.
  [[nodiscard]] bool migrates(ConstBytes buffer) const noexcept {
    return locator_ != nullptr && locator_->migrates(buffer);
  }
  [[nodiscard]] bool has_met_managed() const noexcept {
    return locator_ != nullptr && locator_->has_met_managed();
  }

  // Makes a region, and pins nothing. Throws Error.
  std::shared_ptr<LocalRegion> expose(std::span<const Bytes> buffers, Access access,
                                      const RegionOptions& options);
  [[nodiscard]] Found find(wire::RegionName name) noexcept;
  [[nodiscard]] RegionCounts counts(const LocalRegion& region) noexcept;

  // No use begins after this. Those under way go on until their engines notice.
  void revoke(const std::shared_ptr<LocalRegion>& region) noexcept;
  // This count grows with each revocation. Acquire: the region is then seen as revoked.
  [[nodiscard]] std::uint64_t revocations() const noexcept {
    return revocations_.load(std::memory_order_acquire);
  }
  // Whether all uses of a revoked region have ended. If so, the rails have let go of it.
  [[nodiscard]] bool quiet(LocalRegion& region) noexcept;

  // Makes revocations wait for the visitor. Call it before that learns where the region directory
  // is.
  void admit(std::shared_ptr<const Visitor> visitor);
  void adopt(std::unique_ptr<Remnant> remnant) noexcept;
  // Forgets visitors that have left, and whatever else has fallen quiet or lost its memory. False
  // if something is left for a later call.
  bool tidy() noexcept;
  // Unpins what a fork has left behind, as tidy() does. False if a peer is in the way.
  bool drop_forked_pins() noexcept;

  // Called from any thread when a remnant is left for tidy(). Set it before the table is shared.
  std::function<void()> on_remnant;

 private:
  using ById = std::unordered_multimap<std::uint64_t, std::shared_ptr<LocalRegion>>;

  std::shared_ptr<const device::Placement> locate(wire::RegionKey& key,
                                                  const RegionOptions& options);
  Holdings hold(wire::RegionKey& key);
  std::shared_ptr<LocalRegion> enrol(wire::RegionKey key, const RegionOptions& options,
                                     Holdings holdings,
                                     std::shared_ptr<const device::Placement> placement);
  void forget_cached_pins(const LocalRegion& region) noexcept;
  void drop_quiet_remnants() noexcept;
  bool let_go(LocalRegion& region) noexcept;

  std::span<const std::unique_ptr<RegistrationCache>> caches_;
  device::Locator* locator_;
  Store store_;
  // Generations count up from a random start, so a key of another context is known for one.
  const std::uint64_t first_generation_;
  std::atomic<std::uint64_t> revocations_{0};

  std::mutex mutex_;  // guards what follows
  std::uint64_t generations_ = 0;
  ById live_;
  ById draining_;                          // revoked, and not known to be quiet
  std::vector<std::uint32_t> free_slots_;  // has room for all that were ever taken
  std::uint32_t slots_made_ = 0;
  std::uint32_t swept_phase_ = os::fork_phase.load();  // no live region has pins of earlier ones
  std::vector<std::shared_ptr<const Visitor>> visitors_;
  std::unique_ptr<Remnant> remnants_;  // a chain
};

}  // namespace polyrail::memory
