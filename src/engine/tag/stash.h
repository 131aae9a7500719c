// A peer that closes cannot wait for our receives. So once it has said that it is parting, the
// payloads of its unexpected messages are fetched into memory of our own.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns what a stashed payload counts for against Options::stash_limit.
constexpr std::uint64_t stash_cost(std::size_t length) noexcept { return length + 256; }

void on_parting(Engine& engine, Channel& channel);
// Notes an unexpected RTS, if its sender is parting.
void queue_for_stash(Engine& engine, Channel& channel, std::uint64_t send);
// Sends a CTS for each of the next payloads that there is room for. Returns whether it did
// anything.
bool stash_some(Engine& engine, Channel& channel);

// Stops fetching this payload. Returns whether the fetch had begun.
bool cancel_stash(Engine& engine, Channel& channel, std::uint64_t send) noexcept;
void cancel_stashes(Engine& engine, Channel& channel) noexcept;

}  // namespace polyrail::engine
