// An engine's part in a revocation, which any thread may begin: it ends the RMA ops that use the
// region.
#pragma once

#include <memory>

#include "engine/core/engine.h"

namespace polyrail::engine {

// For as long as the RMA op lasts, on its region. False if that is revoked.
[[nodiscard]] bool take_lease(Engine& engine, RmaOp& rma) noexcept;
// Due every few milliseconds while any RMA op has a lease.
void check_leases(Engine& engine) noexcept;

Request post_revocation(Engine& engine, std::shared_ptr<memory::LocalRegion> region, void* context);
// Returns whether it was.
bool end_revocation_if_quiet(Engine& engine, Op& op) noexcept;

}  // namespace polyrail::engine
