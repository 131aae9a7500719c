// A message that both processes copy straight from one buffer to the other, where the link can.
// The receiver leads the copy, in a slot of the sender's.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

struct Offering {
  wire::Offer offer{};
  wire::RailKey key{};
  bool forbidden = false;  // by strict mode
  bool may_push = false;
};

// Gives what to put in the send's RTS.
Offering offer_direct(Engine& engine, Channel& channel, Op& send);
// Starts to copy an offered payload. False if it has to be pulled instead.
bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key);
void on_share(Engine& engine, Channel& channel, const wire::Share& share, const wire::RailKey& key);

// Books a finished transfer, if it was copied directly.
void count_message(Channel& channel, const Transfer& transfer, rail::Direction direction) noexcept;

// Each copies at most one piece of its message.
rail::Step advance_receive(Engine& engine, Op& receive);
rail::Step advance_send(Engine& engine, Op& send);

}  // namespace polyrail::engine
