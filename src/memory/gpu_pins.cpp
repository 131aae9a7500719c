#include "memory/gpu_pins.h"

#include <algorithm>

#include "os/address_space.h"

namespace polyrail::memory {
namespace {

constexpr std::size_t most_gpu_pins = 256;
constexpr Duration gpu_pin_life = std::chrono::seconds(1);

struct HeldPin : Pin, Immovable {
  explicit HeldPin(Registrar& by) noexcept : registrar(by) {}
  ~HeldPin() {
    if (held) registrar.unpin(*this);
  }

  Registrar& registrar;
  bool held = false;
};

}  // namespace

// Without a dmabuf, or a kernel that takes one, the driver's peer-memory module may still serve.
std::shared_ptr<const Pin> GpuPins::hold(const PinRequest& request,
                                         const ExportDmabuf& export_dmabuf, int& error) {
  const auto& [buffer, allocation, access, peer] = request;
  auto made = std::make_shared<HeldPin>(registrar_);
  const os::Fd dmabuf =
      export_dmabuf(*allocation, os::Extent::of(buffer).aligned(os::page_bytes()).bytes());
  error = dmabuf ? registrar_.pin_gpu(buffer, dmabuf.get(), access, *made) : EOPNOTSUPP;
  if (error != 0 && registrar_.pin_gpu(buffer, -1, access, *made) == 0) error = 0;
  made->held = error == 0;
  return made->held ? std::move(made) : nullptr;
}

std::shared_ptr<const Pin> GpuPins::acquire(const PinRequest& request,
                                            const ExportDmabuf& export_dmabuf, int& error) {
  const wire::RailKey key = request.allocation->key();
  const os::Extent wanted = allows(request.access, Access::read)
                                ? os::Extent::of(request.buffer)
                                : os::Extent{key.base, key.base + key.length};
  const auto serves = [&](Entry& each) {
    return each.allocation == key && each.access == request.access &&
           each.borrowers.admit(each.extent, wanted, request.peer);
  };
  const std::lock_guard lock(mutex_);
  auto entry = std::ranges::find_if(entries_, serves);
  if (entry == entries_.end()) {
    if (entries_.size() == most_gpu_pins) entries_.erase(entries_.begin());
    if (entries_.empty()) look_at_.store(Time{}, std::memory_order_relaxed);
    Entry made{.allocation = key, .extent = wanted, .access = request.access};
    made.borrowers.admit(wanted, wanted, request.peer);
    made.pin =
        hold({.buffer = wanted.bytes(), .allocation = request.allocation, .access = request.access},
             export_dmabuf, made.error);
    entry = entries_.insert(entries_.end(), std::move(made));
  }
  entry->fresh = true;
  error = entry->error;
  return entry->pin;
}

void GpuPins::forget(os::Extent extent) noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) { return entry.extent.overlaps(extent); });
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
