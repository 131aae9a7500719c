// Fetches the payloads of unexpected messages into memory of our own, for a sender that cannot wait
// for our receives: one that has said that it is parting, or one that is blocked (blocked.h).
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns what a stashed payload counts for against Options::stash_limit.
constexpr std::uint64_t stash_cost(std::size_t length) noexcept { return length + 256; }

// Returns what all unexpected messages take, with the room for payloads that are being fetched.
inline std::uint64_t stored_bytes(const Engine& engine) noexcept {
  return engine.tag.heap.held() + engine.tag.fetching_bytes;
}

// Returns whether a blocked sender may be freed at the cost of storing so many more bytes.
inline bool may_store_more(const Engine& engine, std::uint64_t bytes) noexcept {
  return stored_bytes(engine) + bytes <= engine.options.stash_limit;
}

void on_parting(Engine& engine, Channel& channel);
// Has the payload of an unexpected RTS fetched in its turn.
void queue_for_stash(Engine& engine, Channel& channel, std::uint64_t send);
// Sends a CTS for each of the next payloads that there is room for. Returns whether it did
// anything.
bool stash_some(Engine& engine, Channel& channel);

// Stops fetching this payload. Returns whether the fetch had begun.
bool cancel_stash(Engine& engine, Channel& channel, std::uint64_t send) noexcept;
void cancel_stashes(Engine& engine, Channel& channel) noexcept;

}  // namespace polyrail::engine
