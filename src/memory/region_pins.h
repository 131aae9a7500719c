// The pins of one region's buffers. Each is made when a device first needs it, holds exactly its
// buffer, is in no cache, and ends with the region. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>

#include "memory/pin_set.h"

namespace polyrail::memory {

class RegionPins : Immovable {
 public:
  using Phase = std::optional<std::uint32_t>;

  // Judges host buffers that are about to be pinned, by their sum: each may be harmless alone.
  // Gives 0 or an objection. The phase is that of pin_until_fork().
  int vet_together(const RegistrationCache& cache, std::span<const ConstBytes> buffers,
                   Access access, Phase phase = {});
  PinOutcome pin(Pinner& pinner, const PinRequest& request, const ExportDmabuf& export_dmabuf);
  // Pins for a device whose pins a fork leaves behind. The pin serves only in that fork phase.
  PinOutcome pin_until_fork(RegistrationCache& cache, ConstBytes buffer, Access access,
                            std::uint32_t phase);

  // Drops the pins of earlier fork phases.
  void drop_before(std::uint32_t phase) noexcept;
  // Drops all pins. The region is revoked and quiet.
  void clear() noexcept;

 private:
  struct Held {
    AnyPin pin;
    std::uint64_t uses = 0;
    std::uint64_t vettings = 0;
    bool vetted = false;  // it has passed vet_together()

    // A refusal may pass, but trying is slow, so the tries come ever further apart.
    [[nodiscard]] bool is_due() noexcept;
    [[nodiscard]] PinOutcome outcome() const noexcept { return {pin.key(), pin.error}; }
  };

  std::mutex mutex_;
  std::map<std::tuple<const Registrar*, const std::byte*, std::size_t, Access, Phase>, Held> held_;
};

}  // namespace polyrail::memory
