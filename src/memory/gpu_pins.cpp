#include "memory/gpu_pins.h"

#include <algorithm>

#include "os/address_space.h"

namespace polyrail::memory {
namespace {

constexpr std::size_t most_gpu_pins = 256;
constexpr Duration gpu_pin_life = std::chrono::seconds(1);

struct HeldPin : Pin, Pinned {
  explicit HeldPin(Registrar& by) noexcept : registrar(by) {}
  ~HeldPin() {
    if (held) registrar.unpin(*this);
  }

  Registrar& registrar;
  bool held = false;
};

}  // namespace

// Without a dmabuf, or a kernel that takes one, the driver's peer-memory module may still serve.
GpuPins::Entry GpuPins::pin(const device::Allocation& allocation, Access access,
                            const ExportDmabuf& export_dmabuf) {
  const os::Extent extent{allocation.base, allocation.base + allocation.bytes};
  const ConstBytes pages = extent.aligned(os::page_bytes()).bytes();
  auto made = std::make_shared<HeldPin>(registrar_);
  const os::Fd dmabuf = export_dmabuf(allocation, pages);
  int error = dmabuf ? registrar_.pin_gpu(pages, dmabuf.get(), access, *made) : EOPNOTSUPP;
  if (error != 0 && registrar_.pin_gpu(extent.bytes(), -1, access, *made) == 0) error = 0;
  made->held = error == 0;
  return {.allocation = allocation.key(),
          .access = access,
          .pin = made->held ? std::move(made) : nullptr,
          .error = error};
}

std::shared_ptr<const Pin> GpuPins::acquire(const device::Allocation& allocation, Access access,
                                            const ExportDmabuf& export_dmabuf, int& error) {
  const wire::RailKey key = allocation.key();
  const std::lock_guard lock(mutex_);
  auto entry = std::ranges::find_if(
      entries_, [&](const Entry& each) { return each.allocation == key && each.access == access; });
  if (entry == entries_.end()) {
    if (entries_.size() == most_gpu_pins) entries_.erase(entries_.begin());
    if (entries_.empty()) look_at_.store(Time{}, std::memory_order_relaxed);
    entry = entries_.insert(entries_.end(), pin(allocation, access, export_dmabuf));
  }
  entry->fresh = true;
  error = entry->error;
  return entry->pin;
}

Time GpuPins::expire(Time now) noexcept {
  if (const Time at = look_at_.load(std::memory_order_relaxed); now < at) return at;
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const Entry& entry) { return !entry.fresh; });
  for (Entry& entry : entries_) entry.fresh = false;
  const Time next = entries_.empty() ? never : now + gpu_pin_life;
  look_at_.store(next, std::memory_order_relaxed);
  return next;
}

}  // namespace polyrail::memory
