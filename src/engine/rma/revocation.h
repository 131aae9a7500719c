// An engine's part in a revocation, which any thread may begin: it ends the RMA ops that use the
// region.
#pragma once

#include <memory>

#include "engine/core/engine.h"

namespace polyrail::engine {

// Leases the RMA op's region for as long as the op lasts. False if the region is revoked.
[[nodiscard]] bool take_lease(Engine& engine, RmaOp& rma) noexcept;
// Ends the RMA ops whose regions have been revoked. It is due every few milliseconds while any has
// a lease.
void check_leases(Engine& engine) noexcept;

Request post_revocation(Engine& engine, std::shared_ptr<memory::LocalRegion> region, void* context);
// Completes the revocation if its region is quiet. True if it has.
bool end_revocation_if_quiet(Engine& engine, Op& op) noexcept;

}  // namespace polyrail::engine
