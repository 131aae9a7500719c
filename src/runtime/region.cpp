// Exposed and allocated memory, as its owner holds it.
#include <polyrail/context.h>
#include <polyrail/endpoint.h>
#include <polyrail/region.h>

#include <algorithm>

#include "os/control_group.h"
#include "os/poller.h"
#include "os/system.h"
#include "runtime/owned.h"

namespace polyrail {

Region Context::expose(Bytes buffer, Access access, const RegionOptions& options) const {
  return expose(std::span(&buffer, 1), access, options);
}

Region Context::expose(std::span<const Bytes> buffers, Access access,
                       const RegionOptions& options) const {
  runtime::require_own(host_->birth);
  auto owned = std::make_unique<runtime::OwnedRegion>();
  owned->host = host_;
  owned->local_region = host_->regions.expose(buffers, access, options);
  Region region;
  region.owned_ = std::move(owned);
  return region;
}

Region::Region() noexcept = default;
Region::Region(Region&& other) noexcept = default;

Region& Region::operator=(Region&& other) noexcept {
  Region old(std::move(other));
  owned_.swap(old.owned_);
  return *this;
}

// A child shares the region directory with its parent, and must leave it alone.
Region::~Region() {
  if (!owned_) return;
  if (owned_->host->birth.inherited()) {
    std::ignore = owned_.release();
  } else {
    revoke(owned_->accounted_for.load(std::memory_order_relaxed) ? Duration::zero() : forever);
  }
}

std::uint64_t Region::id() const noexcept {
  return owned_ ? owned_->local_region->descriptor.key.id : 0;
}

std::vector<std::byte> Region::key() const {
  return owned_ ? owned_->local_region->key : std::vector<std::byte>();
}

std::size_t Region::pack_key(Bytes out) const noexcept {
  if (!owned_) return 0;
  const std::vector<std::byte>& key = owned_->local_region->key;
  if (key.size() <= out.size()) std::ranges::copy(key, out.begin());
  return key.size();
}

RegionCounts Region::counts() const noexcept {
  if (!owned_ || owned_->host->birth.inherited()) return {};
  return owned_->host->regions.counts(*owned_->local_region);
}

// Engines notice by themselves, if need be on the service thread, and nobody rings when they have.
Status Region::revoke(std::chrono::nanoseconds timeout) noexcept {
  if (!owned_) return Status::ok;
  if (owned_->host->birth.inherited()) return Status::forked;
  memory::RegionTable& regions = owned_->host->regions;
  regions.revoke(owned_->local_region);
  const Time start = os::now();
  const Time deadline = after(start, std::max(timeout, Duration::zero()));
  while (!regions.quiet(*owned_->local_region)) {
    const Time now = os::now();
    if (now >= deadline) {
      owned_->accounted_for.store(true, std::memory_order_relaxed);
      owned_->host->service.summon(owned_->host->sweeper);  // in case no further call comes
      return Status::unfenced;
    }
    const Duration pause = std::clamp<Duration>((now - start) / 4, std::chrono::microseconds(20),
                                                std::chrono::milliseconds(20));
    os::sleep_until({}, std::min(now + pause, deadline));
  }
  return Status::ok;
}

Memory Context::allocate(std::size_t bytes) const {
  runtime::require_own(host_->birth);
  host_->regions.tidy();  // a revoked region may be all that keeps an allocation
  Memory memory;
  memory.owned_ = std::make_unique<runtime::OwnedMemory>(
      runtime::OwnedMemory{.host = host_, .allocation = host_->regions.store().allocate(bytes)});
  // Pages are charged as they are touched, and then the kernel can only kill the process. Yet an
  // allocation that stays sparse works. No group is so small that a few MiB need the look.
  if (const std::uint64_t limit = bytes > (4U << 20U) ? os::group_memory_limit() : UINT64_MAX;
      bytes > limit) {
    host_->log.write(LogLevel::warn,
                     "allocated {} bytes, but the control group allows only {}; give the container "
                     "or job more memory, or it is killed when it uses them",
                     bytes, limit);
  }
  return memory;
}

Memory::Memory() noexcept = default;
Memory::Memory(Memory&& other) noexcept = default;

Memory& Memory::operator=(Memory&& other) noexcept {
  Memory old(std::move(other));
  owned_.swap(old.owned_);
  return *this;
}

// In a child, freeing would take the pages from the parent too.
Memory::~Memory() {
  if (owned_ && owned_->host->birth.inherited()) std::ignore = owned_.release();
}

Bytes Memory::bytes() const noexcept { return owned_ ? owned_->allocation->bytes() : Bytes(); }

}  // namespace polyrail
