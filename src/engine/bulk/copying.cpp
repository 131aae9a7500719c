#include "engine/bulk/copying.h"

#include "engine/core/confine.h"
#include "engine/core/protocol.h"

namespace polyrail::engine {

bool copy_a_piece(Engine& engine) noexcept {
  bool worked = false;
  for (Transfer* transfer = engine.bulk.copying.first(); transfer != nullptr;) {
    Transfer* const following = engine.bulk.copying.next(*transfer);
    Op& op = *transfer->op;
    Channel& channel = *op.channel;
    // A side that only helps has nothing to show for ending, and goes on to its next transfer.
    const bool leads = op.state == State::receiving || op.state == State::direct;
    rail::Step step = rail::Step::copied;
    confined(engine, channel, [&] { step = op.protocol->copy_piece(engine, op); });
    // The end of a channel takes its transfers along, perhaps `following` too.
    if (step == rail::Step::copied || channel.ended || (leads && step != rail::Step::waiting))
      return true;
    worked |= step != rail::Step::waiting;
    transfer = following;
  }
  return worked;
}

}  // namespace polyrail::engine
