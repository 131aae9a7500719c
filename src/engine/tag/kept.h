// A pushed payload that finds no receive is kept for a moment, so that a receive which is only a
// little late needs no CTS.
//
// Its message stays an RTS, and its sender hears nothing, so the send still waits for a match, and
// can be cancelled. A payload that is not kept, or no longer, is pulled once it is matched.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Gives the push that is under way memory of our own, if it is a whole message and there is room.
void keep_push(Engine& engine, Channel& channel);

// Copies the kept payload into a receive that has just matched its RTS, and gives the receive's
// status. Gives nothing if the payload has to be fetched.
std::optional<Status> take_kept(Engine& engine, Channel& channel, Op& receive);

// Drops the payload of an RTS that is about to be answered, if it is still kept.
void drop_kept(Engine& engine, Channel& channel, std::uint64_t send) noexcept;
void free_all_kept(Engine& engine, Channel& channel) noexcept;
// Drops the payloads that have been kept for long enough, and tells their sender.
void expire_kept(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
