// The records that all layers know by name, and the intrusive lists that they can be in at once.
#pragma once

namespace polyrail::engine {

struct Channel;
struct Engine;
struct Op;
struct PeerRecord;
struct Transfer;

struct Owned;    // the list of the channel, peer or engine that has to end it
struct InOrder;  // the list of completions, of unexpected messages, or of posted receives
struct Working;  // a list of what needs attention in every pass

}  // namespace polyrail::engine
