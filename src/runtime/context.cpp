#include <polyrail/context.h>
#include <polyrail/status.h>
#include <unistd.h>

#include "cuda/presence.h"
#include "runtime/host.h"

namespace polyrail {
namespace runtime {

Host::Host(const Config& config)
    : settings(load_settings(config, environ)),
      log(settings.values.log),
      rails(settings.values, log),
      pinning(settings.values, log, rails.registrars()),
      gpus(settings.values, log),
      regions(pinning.caches(), &gpus),
      sweeper(regions, pinning.news()),
      service(sweeper) {
  regions.on_remnant = [this] { service.summon(sweeper); };
  for (const std::string& warning : settings.warnings) log.write(LogLevel::warn, "{}", warning);
}

void require_own(const os::Birth& birth) {
  if (!birth.inherited()) return;
  throw Error(Status::forked,
              "this object belongs to the parent process; make a new context after fork");
}

}  // namespace runtime

const char* version() noexcept { return POLYRAIL_VERSION; }

// A child has no service thread to join, and its descriptors are closed already.
Context::Context(const Config& config)
    : host_(new runtime::Host(config), [](const runtime::Host* host) {
        if (!host->birth.inherited()) delete host;
      }) {}

std::vector<RailInfo> Context::rails() const {
  runtime::require_own(host_->birth);
  return host_->rails.described();
}

std::vector<SettingInfo> Context::settings() const {
  runtime::require_own(host_->birth);
  return host_->settings.described;
}

MemoryKind Context::memory_kind(ConstBytes buffer) const {
  runtime::require_own(host_->birth);
  if (cuda::is_surely_absent()) return MemoryKind::host;
  cuda::AskingLocator asking(host_->gpus);
  device::Survey survey(asking, MemoryKind::detect);
  survey.add(buffer);
  return survey.take() ? MemoryKind::cuda : MemoryKind::host;
}

bool Context::is_managed(ConstBytes buffer) const {
  runtime::require_own(host_->birth);
  return host_->gpus.migrates(buffer);
}

std::vector<CacheInfo> Context::caches() const {
  runtime::require_own(host_->birth);
  std::vector<CacheInfo> all;
  for (const auto& cache : host_->pinning.caches()) all.push_back(cache->describe());
  if (host_->gpus.in_use()) all.push_back(host_->gpus.handles().describe());
  return all;
}

}  // namespace polyrail
