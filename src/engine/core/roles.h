// The records that all layers know by name, and the intrusive lists that they can be in at once.
#pragma once

namespace polyrail::engine {

struct Channel;
struct Engine;
struct Import;
struct LinkState;
struct Op;
struct PeerRecord;
struct Transfer;

struct Owned;    // the list of the channel, peer or engine that has to end it
struct InOrder;  // the list of completions, of unexpected messages, or of posted receives
struct Working;  // a list of what needs attention in every pass
struct Leasing;  // the list of RMA ops that hold a lease from one pass to the next

}  // namespace polyrail::engine
