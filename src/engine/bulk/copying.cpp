#include "engine/bulk/copying.h"

#include "engine/core/confine.h"
#include "engine/core/protocol.h"

namespace polyrail::engine {

namespace {

// Returns whether the pass has had its piece. `worked` is set if anything else happened.
bool copy_from(Engine& engine, Turns::Queue& queue, bool& worked) noexcept {
  for (Transfer* transfer = queue.first(); transfer != nullptr;) {
    Transfer* const following = queue.next(*transfer);
    Op& op = *transfer->op;
    Channel& channel = *op.channel;
    const std::uint64_t piece = std::min<std::uint64_t>(op.result.bytes, rail::Pieces::usual_bytes);
    // A side that only helps has nothing to show for ending, and goes on to its next transfer.
    const bool leads = op.state == State::receiving || op.state == State::direct;
    rail::Step step = rail::Step::copied;
    confined(engine, channel, [&] { step = op.protocol->copy_piece(engine, op); });
    // The end of a channel takes its transfers along, perhaps `following` too.
    if (step == rail::Step::copied || channel.ended || (leads && step != rail::Step::waiting)) {
      queue.charge(piece);
      return true;
    }
    worked |= step != rail::Step::waiting;
    transfer = following;
  }
  return false;
}

}  // namespace

bool copy_a_piece(Engine& engine) noexcept {
  engine.demanded = true;
  bool worked = false;
  Turns::Queue& due = engine.bulk.copying.due();
  const auto copy_from_other = [&](Turns::Queue& queue) {
    return &queue != &due && copy_from(engine, queue, worked);
  };
  return copy_from(engine, due, worked) || engine.bulk.copying.find(copy_from_other) != nullptr ||
         worked;
}

}  // namespace polyrail::engine
