// A payload that both processes copy straight from one buffer to the other, where the link can.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// What to put in the send's envelope.
wire::Offer offer_direct(Channel& channel, Op& send);
// False if the payload has to be pulled.
bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer);
void on_share(Engine& engine, Channel& channel, const wire::Share& share);

// Copies at most one piece, so that messages get their turn between pieces.
bool copy_a_piece(Engine& engine) noexcept;

// Books a finished transfer, if it was copied directly.
void count_direct(const Transfer& transfer, std::uint64_t rail::Traffic::* direction) noexcept;

}  // namespace polyrail::engine
