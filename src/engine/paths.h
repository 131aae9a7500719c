// Tells the application how a transfer would travel, by the same choices as the transfer itself.
#pragma once

#include <polyrail/insight.h>

#include "engine/core/engine.h"

namespace polyrail::engine {

// Both give `busy` as the status while they wait for the peer, and may leave work for
// settle().
Path path_of_message(Engine& engine, Peer to, ConstBytes buffer,
                     const device::Placement* placement = nullptr);
// `asker` is the same in every call of one query, and is no op's id.
Path path_of_rma(Engine& engine, Remote remote, wire::Verb verb, std::uint64_t bytes,
                 std::uint64_t pieces, std::uint64_t asker, MemoryKind ours = MemoryKind::detect);
// Waits as path_of_rma() does. With ok, `pointer` is where the byte is mapped here, or null.
Status find_pointer(Engine& engine, Remote remote, std::uint64_t at, std::uint64_t asker,
                    std::byte*& pointer);

}  // namespace polyrail::engine
