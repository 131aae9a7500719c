// A message that both processes copy straight from one buffer to the other, where the link can.
#pragma once

#include "engine/bulk/select.h"
#include "engine/core/engine.h"

namespace polyrail::engine {

// `terms` are those for its buffer.
Route route_of_message(const Channel& channel, const rail::Terms& terms,
                       std::size_t bytes) noexcept;

struct Offering {
  wire::Offer offer{};
  wire::RailKey key{};
  bool forbidden = false;  // by strict mode
};

// What to put in the send's RTS.
Offering offer_direct(Engine& engine, Channel& channel, Op& send);
// False if the payload has to be pulled.
bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key);
void on_share(Engine& engine, Channel& channel, const wire::Share& share, const wire::RailKey& key);

// Books a finished transfer, if it was copied directly.
void count_direct(Channel& channel, const Transfer& transfer, rail::Direction direction) noexcept;

// Each copies at most one piece of its message.
rail::Step advance_receive(Engine& engine, Op& receive);
rail::Step advance_send(Engine& engine, Op& send);

}  // namespace polyrail::engine
