#include "engine/rma/assist.h"

#include "engine/bulk/copying.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"
#include "engine/core/regions.h"
#include "engine/rma/request.h"
#include "engine/rma/stretches.h"

namespace polyrail::engine {
namespace {

constexpr Protocol assist_protocol{.copy_piece = help_further};

void read_invitation(RmaOp& rma, const wire::Invitation& invitation, ConstBytes tail) {
  wire::Reader reader(tail);
  require(rma.here.decode(reader) && rma.there.decode(reader), "it sent an impossible layout");
  const std::vector<std::byte> key(reader.rest().begin(), reader.rest().end());
  try {
    rma.far = std::make_shared<const memory::RegionDescriptor>(key);
  } catch (const Error&) {
    require(false, "it sent a damaged key");
  }
  rma.verb = invitation.reads != 0 ? wire::Verb::read : wire::Verb::write;
  rma.piece_bytes = invitation.piece_bytes;
  require(rma.here.bytes == rma.there.bytes && rma.piece_bytes != 0 &&
              rma.piece_bytes < rma.here.bytes &&
              memory::place(rma.there, rma.far->parts, rma.far->order),
          "it sent an impossible invitation");
  rma.pieces = count_pieces(rma);
}

}  // namespace

void on_invitation(Engine& engine, Channel& channel, const wire::Invitation& invitation,
                   ConstBytes tail) {
  RmaChannel& state = channel.rma;
  rail::DirectPath* const path =
      channel.stream.primary != nullptr ? channel.stream.primary->direct : nullptr;
  if (path == nullptr || engine.unattended || state.assist_weight > wire::max_open_weight) return;
  auto rma = std::make_unique<RmaOp>();
  rma->region = find_region(engine, channel, invitation.region).region;
  if (!rma->region || rma->region->placement) return;  // the CPU cannot touch GPU memory
  read_invitation(*rma, invitation, tail);
  if (rma->region->descriptor.judge(rma->verb, rma->here) != Status::ok) return;
  rma->space = rma->region->descriptor.parts;
  rma->copy_helper = path->help_copy(invitation.ticket, rma->pieces, rma->far->key.places);
  if (!rma->copy_helper) return;
  rma->weight = sizeof(RmaOp) + sizeof(Op) + tail.size() + rma->here.placing_bytes() +
                rma->there.placing_bytes();
  engine.rma.stretches.resize(rail::max_stretches);
  Op& op = engine.ops.acquire();
  op.protocol = &assist_protocol;
  op.state = State::assisting;
  op.channel = &channel;
  state.assist_weight += rma->weight;
  state.assisting.push(op);
  op.take_rma(std::move(rma));
  start_copying(engine, op.need_transfer());
}

// The service thread does not help: it would take the core from an application that is computing,
// and keep the initiator waiting whenever it lost the core in the middle of a piece.
rail::Step help_further(Engine& engine, Op& op) noexcept {
  RmaOp& rma = *op.rma;
  bool copied = false;
  if (memory::Lease lease;
      !engine.unattended && lease.take(*rma.region) && rma.copy_helper->claim()) {
    const auto direction =
        rma.verb == wire::Verb::read ? rail::Direction::out : rail::Direction::in;
    copied = copy_piece(engine, rma, rma.pieces - ++rma.pieces_done, [&](auto stretches) {
      return rma.copy_helper->copy({direction, cache_hint_of(rma.here.bytes)}, stretches);
    });
    rma.copy_helper->finish(copied);
  }
  // Of two halves, each core keeps to its own, which it has in its cache if the buffers are reused.
  if (!copied || rma.pieces == 2) end_assist(engine, op);
  return copied ? rail::Step::copied : rail::Step::withdrawn;
}

void end_assist(Engine& engine, Op& op) noexcept {
  leave<Owned>(op);
  op.channel->rma.assist_weight -= op.rma->weight;
  engine.ops.release(op);
}

}  // namespace polyrail::engine
