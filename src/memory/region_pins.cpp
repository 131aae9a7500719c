#include "memory/region_pins.h"

#include <bit>

#include "memory/pin_safety.h"

namespace polyrail::memory {

bool RegionPins::Held::is_due() noexcept {
  return !pin.host && !pin.gpu && std::has_single_bit(++uses);
}

// As with a pin, the tries after a refusal come ever further apart.
int RegionPins::vet_together(const RegistrationCache& cache, std::span<const ConstBytes> buffers,
                             Access access, Phase phase) {
  const std::lock_guard lock(mutex_);
  std::vector<Held*> waiting;
  std::vector<os::Extent> extents;
  bool due = false;
  for (const ConstBytes buffer : buffers) {
    Held& held = held_[{&cache.registrar(), buffer.data(), buffer.size(), access, phase}];
    if (held.vetted || held.pin.host) continue;
    due |= std::has_single_bit(++held.vettings);
    waiting.push_back(&held);
    extents.push_back(os::Extent::of(buffer));
  }
  if (waiting.empty()) return 0;
  const int verdict = due ? vet_untouched_pages(extents, access) : objection::untouched;
  for (Held* const held : waiting) held->vetted = verdict == 0;
  return verdict;
}

PinOutcome RegionPins::pin(Pinner& pinner, const PinRequest& request,
                           const ExportDmabuf& export_dmabuf) {
  const auto& [buffer, allocation, access, peer] = request;
  const std::lock_guard lock(mutex_);
  Held& held = held_[{&pinner.host.registrar(), buffer.data(), buffer.size(), access, Phase()}];
  if (!held.is_due()) return held.outcome();
  if (allocation != nullptr) {
    held.pin.error = ENOMEM;  // it stands if the call throws
    held.pin.gpu = pinner.gpu.hold(request, export_dmabuf, held.pin.error);
  } else {
    held.pin.host = pinner.host.hold(buffer, access, held.pin.error);
  }
  return held.outcome();
}

PinOutcome RegionPins::pin_until_fork(RegistrationCache& cache, ConstBytes buffer, Access access,
                                      std::uint32_t phase) {
  const std::lock_guard lock(mutex_);
  Held& held = held_[{&cache.registrar(), buffer.data(), buffer.size(), access, phase}];
  if (held.is_due()) held.pin.host = cache.hold(buffer, access, held.pin.error);
  return held.outcome();
}

void RegionPins::drop_before(std::uint32_t phase) noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(held_, [&](const auto& entry) {
    const Phase made = std::get<Phase>(entry.first);
    return made && static_cast<std::int32_t>(phase - *made) > 0;  // phases wrap round
  });
}

void RegionPins::clear() noexcept {
  const std::lock_guard lock(mutex_);
  held_.clear();
}

}  // namespace polyrail::memory
