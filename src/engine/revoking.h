// An engine's part in a revocation, which any thread may begin: it ends the jobs that use the
// region.
#pragma once

#include <memory>

#include "engine/engine.h"

namespace polyrail::engine {

// For as long as the job lasts, on its region. False if that is revoked.
[[nodiscard]] bool take_lease(Engine& engine, Job& job) noexcept;
// Due every few milliseconds while any job has a lease.
void check_leases(Engine& engine) noexcept;

Request post_revocation(Engine& engine, std::shared_ptr<memory::Exposure> region, void* context);
// Returns whether it was.
bool end_revocation_if_quiet(Engine& engine, Op& op) noexcept;

}  // namespace polyrail::engine
