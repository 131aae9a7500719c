// A context's registration caches, as its settings ask for them, and their one monitor.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/immovable.h"
#include "base/log.h"
#include "base/settings.h"
#include "memory/registration_cache.h"

namespace polyrail::memory {

class Pinning : Immovable {
 public:
  // The registrars outlive it. Throws Error in mode `on` if no cache can be made. With no
  // registrar, or in mode `off`, it keeps no thread and no descriptor.
  Pinning(const Settings& settings, const Log& log, std::span<Registrar* const> registrars);

  // There is one cache for each registrar, in order.
  [[nodiscard]] std::span<const std::unique_ptr<RegistrationCache>> caches() const noexcept {
    return caches_;
  }
  // The registrar is one of those that were given.
  [[nodiscard]] RegistrationCache& cache_of(const Registrar& registrar) const noexcept;
  // Gives UnmapMonitor::news(), or -1 if there is no monitor.
  [[nodiscard]] int news() const noexcept { return monitor_ ? monitor_->news() : -1; }

 private:
  std::shared_ptr<UnmapMonitor> monitor_;
  std::vector<std::unique_ptr<RegistrationCache>> caches_;
};

}  // namespace polyrail::memory
