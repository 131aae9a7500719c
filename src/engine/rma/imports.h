// A peer's regions: importing them, and asking their owner for what a direct copy needs.
#pragma once

#include "engine/bulk/select.h"
#include "engine/core/engine.h"

namespace polyrail::engine {

// Both throw Error.
Remote import_key(Engine& engine, Peer owner, ConstBytes key);
Remote import_id(Engine& engine, Peer owner, std::uint64_t id);

// Returns whether the import is as ready as the link lets it be, with no lookup.
bool open_window(Channel& channel, Import& import, bool from_gpu);
// Gives ok once the import's window, if it can have one, is current; or busy, and the same `asker`
// has to call again; or the owner's refusal. The channel has a link. `from_gpu` says that our own
// side is GPU memory.
Status locate(Engine& engine, Channel& channel, const Counted<Import>& import, std::uint64_t asker,
              bool from_gpu = false);
// Does what locate() does, but gives ok only if the owner or a window has confirmed the region.
Status confirm_region(Engine& engine, Channel& channel, const Counted<Import>& import,
                      std::uint64_t asker);

// Closes the import's window, which the next locate() opens afresh.
void close_window(Import& import) noexcept;
void close_windows(Channel& channel) noexcept;
void forget_imports(Channel& channel) noexcept;

// Decodes a key that the peer has sent in a frame.
std::shared_ptr<const memory::RegionDescriptor> read_region_key(ConstBytes key);
void on_lookup(Engine& engine, Channel& channel, const wire::Lookup& lookup);
void on_found(Engine& engine, Channel& channel, const wire::Found& found, ConstBytes key);

// Chooses the way to an import that has been located.
inline Route route_for(const Channel& channel, const Import& import, wire::Verb verb,
                       std::uint64_t bytes, std::uint64_t pieces) {
  const auto kind =
      verb == wire::Verb::atomic ? TransferShape::Kind::atomic : TransferShape::Kind::copy;
  return select(channel, {.kind = kind,
                          .bytes = bytes,
                          .pieces = pieces,
                          .region = import.descriptor.get(),
                          .window = import.window.get()});
}

// Makes the buffer that holds `at` the import's current part. False if no mapped one does.
bool turn_to_other_part(Engine& engine, Import& import, std::uint64_t at) noexcept;
inline bool turn_to_part(Engine& engine, Import& import, std::uint64_t at) noexcept {
  return at - import.part.start < import.part.length ||
         (import.window && !import.window->mapped.empty() &&
          turn_to_other_part(engine, import, at));
}

// Gives the handle up. False if there is no such import.
inline bool release_import(Engine& engine, Remote remote) noexcept {
  return engine.rma.imports.release(remote);
}

}  // namespace polyrail::engine
