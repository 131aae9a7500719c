// A peer's regions: importing them, and asking their owner for what a direct copy needs.
#pragma once

#include "engine/bulk/select.h"
#include "engine/core/engine.h"

namespace polyrail::engine {

// Both throw Error.
Remote import_key(Engine& engine, Peer owner, ConstBytes key);
Remote import_id(Engine& engine, Peer owner, std::uint64_t id);

// For a channel that has a link. Gives ok once the import's window, if it can have one, is current;
// or busy, and the same `asker` has to call again; or the owner's refusal. `from_gpu`: our own side
// is GPU memory.
Status locate(Engine& engine, Channel& channel, const std::shared_ptr<Import>& import,
              std::uint64_t asker, bool from_gpu = false);
// The same, but ok only if the owner has confirmed the region, or a window does.
Status confirm(Engine& engine, Channel& channel, const std::shared_ptr<Import>& import,
               std::uint64_t asker);

// The next locate() opens it afresh.
void close_window(Import& import) noexcept;
void forget_imports(Channel& channel) noexcept;

void on_lookup(Engine& engine, Channel& channel, const wire::Lookup& lookup);
void on_found(Engine& engine, Channel& channel, const wire::Found& found, ConstBytes key);

// Chooses the way to an import that has been located.
Route route_for(const Channel& channel, const Import& import, wire::Verb verb, std::uint64_t bytes,
                std::uint64_t pieces) noexcept;

// False if there is no such import.
inline bool release_import(Engine& engine, Remote remote) noexcept {
  return engine.rma.imports.release(remote);
}

}  // namespace polyrail::engine
