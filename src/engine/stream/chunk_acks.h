// While a channel has several links, the peer confirms what each has delivered, on that same link.
// That measures the link, and tells exactly what it swallowed if it fails.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Queues the ack of a probe, or of a chunk that has landed or was dropped.
void owe_chunk_ack(Engine& engine, LinkState& link_state, const wire::Chunk& chunk);
void on_chunk_ack(Engine& engine, LinkState& link_state, ConstBytes body);
// Returns whether any left.
bool send_chunk_acks(Engine& engine, Channel& channel);

// Notes a chunk that has left. The link's estimator has room for it.
void launch(Engine& engine, LinkState& link_state, const InflightChunk& inflight) noexcept;
// Queues again all that the link has yet to deliver, for other links.
void take_work_from(LinkState& link_state);

// Queues the chunk to go again, which makes that copy responsible for its bytes.
void redo_chunk(Channel& channel, InflightChunk& inflight);
// So many bytes of the first queued chunk have gone again, or need not.
void count_redone(Channel& channel, std::size_t length) noexcept;

}  // namespace polyrail::engine
