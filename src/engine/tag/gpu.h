// A large message with GPU memory on either side. Between two GPU buffers on one host the receiver
// copies it, so nobody else ever writes to a receive's buffer. Otherwise it is staged.
#pragma once

#include "engine/bulk/gpu_waiting.h"
#include "engine/tag/direct.h"

namespace polyrail::engine {

// Sending.

Offering offer_from_gpu(const Channel& channel, Op& send) noexcept;
// Ends an offer whose payload the peer pulls instead. `refused` is the allocation, if the peer
// could not map it. False if the send is not to go on.
bool end_offer(Engine& engine, Channel& channel, Op& send, const wire::RailKey& refused);
// Takes the peer's answer to an offer, and returns the send's status.
Status settle_offer(Channel& channel, const Op& send, Status answer);

// Receiving.

// Starts to fetch the payload of a receive whose transfer has the offer. Gives busy while the
// receive waits, ok once it has started, or its failure.
Status begin_when_ready(Engine& engine, Op& receive);
void end_crossed_receive(Engine& engine, Op& receive);

}  // namespace polyrail::engine
