// A message that both processes copy straight from one buffer to the other, where the link can.
#pragma once

#include "engine/engine.h"
#include "engine/routing.h"

namespace polyrail::engine {

// `terms` are those for its buffer.
Route route_of_message(const Channel& channel, const rail::Terms& terms,
                       std::size_t bytes) noexcept;

struct Offering {
  wire::Offer offer{};
  wire::RailKey key{};
  bool forbidden = false;  // by strict mode
};

// What to put in the send's envelope.
Offering offer_direct(Engine& engine, Channel& channel, Op& send);
// False if the payload has to be pulled.
bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key);
void on_share(Engine& engine, Channel& channel, const wire::Share& share, const wire::RailKey& key);

// Of any direct copy, one-sided ones too. At most one, so that messages get their turn in between.
bool copy_a_piece(Engine& engine) noexcept;

// Books a finished transfer, if it was copied directly.
void count_direct(Channel& channel, const Transfer& transfer, rail::Direction direction) noexcept;

}  // namespace polyrail::engine
