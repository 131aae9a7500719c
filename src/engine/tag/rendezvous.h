// A receive that has matched an RTS, from then until its buffer is quiet.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

extern const Protocol receive_protocol;

inline Status status_when_whole(const Op& receive) noexcept {
  return receive.result.bytes < receive.result.message_bytes ? Status::truncated : Status::ok;
}

// Starts to fetch the payload of an RTS. `receive` describes the message, and is in no list.
void begin_receive(Engine& engine, Channel& channel, Op& receive, std::uint8_t flags,
                   wire::Offer offer, wire::RailKey key);
// Copies the payload directly, or else sends a CTS. The receive is in host memory, and has its
// Transfer already.
void fetch_payload(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key);
// Stops every path into the buffer, and completes the receive once none can write.
void end_receive(Engine& engine, Op& receive, Status status) noexcept;

// Sends the FIN for an RTS. Every RTS gets exactly one answer.
void answer_rts(Engine& engine, Channel& channel, std::uint64_t send,
                wire::Outcome outcome) noexcept;
void on_cancel(Engine& engine, Channel& channel, const wire::Cancel& cancel);

// Sends the CTS again for every payload that comes in chunks, since some may have been lost.
void pull_messages_again(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
