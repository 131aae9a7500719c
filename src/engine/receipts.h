// While a channel has several links, the peer confirms what each has delivered, on that same link.
// That measures the link, and tells exactly what it swallowed if it fails.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// The two steps of a chunk's arrival. The first gives the chunk without its flag.
wire::Chunk begin_landing(Engine& engine, Port& port, wire::Chunk chunk);
// It has landed or is dropped, so its receipt is due if it wanted one.
void end_landing(Engine& engine, Port& port) noexcept;

// Also for a lent chunk that has been fetched or dropped.
void on_mark(Engine& engine, Port& port, const wire::Chunk& mark);
void on_receipt(Engine& engine, Port& port, ConstBytes body);
// Returns whether any left.
bool send_receipts(Engine& engine, Channel& channel);

// The port's gauge has room for it.
void launch(Engine& engine, Port& port, const Flight& flight) noexcept;
// Queues again all that the port has yet to deliver, for other links.
void take_work_from(Port& port);

}  // namespace polyrail::engine
