// Pointers into imported regions, for the application's own loads and stores.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns false if the import's key alone shows that it has no pointers.
bool may_have_pointers(Engine& engine, const Import& import) noexcept;
// Gives the address here of a byte of a region that has just been confirmed, or null. The import
// keeps that memory mapped from now on.
std::byte* point_into(Engine& engine, Import& import, std::uint64_t at);

}  // namespace polyrail::engine
