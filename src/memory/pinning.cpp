#include "memory/pinning.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>

#include "os/system.h"

namespace polyrail::memory {
namespace {

// This limit holds for a device that states no lower one.
constexpr std::uint64_t most_entries_by_default = 1U << 20U;

// The rest is for pins that are not cached, and for the application's own.
constexpr std::uint64_t nine_tenths(std::uint64_t limit) {
  return limit == UINT64_MAX ? limit : (limit / 10 * 9) + (limit % 10 * 9 / 10);
}

// The limit is on the process, and memory that two devices pin is charged twice.
std::uint64_t share_of_locked_memory(std::span<Registrar* const> registrars) {
  const std::uint64_t limit = os::locked_memory_limit();
  if (limit == UINT64_MAX) return limit;
  return limit / std::ranges::count_if(
                     registrars, [](const Registrar* each) { return each->facts().locks_memory; });
}

RegistrationCache::Bounds cache_bounds(const Settings& settings, const Registrar::Facts& facts,
                                       std::span<Registrar* const> registrars) {
  const std::uint64_t locked = facts.locks_memory ? share_of_locked_memory(registrars) : UINT64_MAX;
  return {.alignment = std::max(settings.cache_alignment, os::page_bytes()),
          .entries = settings.cache_entries != 0
                         ? settings.cache_entries
                         : std::min(nine_tenths(facts.max_pins), most_entries_by_default),
          .bytes = settings.cache_bytes != 0 ? settings.cache_bytes
                                             : nine_tenths(std::min(facts.max_bytes, locked))};
}

}  // namespace

Pinning::Pinning(const Settings& settings, const Log& log, std::span<Registrar* const> registrars) {
  const bool required = settings.cache == CacheMode::on;
  std::string why_not = "POLYRAIL_CACHE is off";
  if (required || (settings.cache == CacheMode::attempt && !registrars.empty())) {
    try {
      monitor_ = UnmapMonitor::share();
    } catch (const Error& error) {
      if (required) {
        throw Error(error.status(),
                    fmt::format("POLYRAIL_CACHE is on, but there can be no registration cache: {}. "
                                "Set it to try, to go on without one",
                                error.what()));
      }
      why_not = error.what();
      log.write(LogLevel::warn, "no registration cache, so memory is pinned at each use: {}",
                why_not);
    }
  }
  if (registrars.empty()) monitor_.reset();
  for (Registrar* const registrar : registrars) {
    caches_.push_back(monitor_ ? std::make_unique<RegistrationCache>(
                                     *registrar, *monitor_,
                                     cache_bounds(settings, registrar->facts(), registrars))
                               : std::make_unique<RegistrationCache>(*registrar, why_not));
  }
}

RegistrationCache& Pinning::cache_of(const Registrar& registrar) const noexcept {
  return **std::ranges::find(caches_, &registrar,
                             [](const auto& cache) { return &cache->registrar(); });
}

}  // namespace polyrail::memory
