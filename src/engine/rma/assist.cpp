#include "engine/rma/assist.h"

#include "engine/bulk/copying.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"
#include "engine/core/regions.h"
#include "engine/rma/imports.h"
#include "engine/rma/stretches.h"

namespace polyrail::engine {
namespace {

constexpr Protocol assist_protocol{.copy_piece = advance_assist};

void read_invitation(RmaOp& rma, const wire::Invitation& invitation, ConstBytes tail) {
  wire::Reader reader(tail);
  require(rma.here.decode(reader) && rma.there.decode(reader), "it sent an impossible layout");
  rma.far = read_region_key(reader.rest());
  rma.verb = invitation.reads != 0 ? wire::Verb::read : wire::Verb::write;
  rma.pieces = {.length = rma.here.bytes, .piece_bytes = invitation.piece_bytes};
  require(rma.here.bytes == rma.there.bytes && invitation.piece_bytes != 0 &&
              invitation.piece_bytes < rma.here.bytes &&
              memory::place(rma.there, rma.far->parts, rma.far->order),
          "it sent an impossible invitation");
}

}  // namespace

void on_invitation(Engine& engine, Channel& channel, const wire::Invitation& invitation,
                   ConstBytes tail) {
  RmaChannel& state = channel.rma;
  rail::DirectPath* const path =
      channel.stream.primary != nullptr ? channel.stream.primary->direct : nullptr;
  if (path == nullptr || engine.unattended || state.assist_weight > wire::max_open_weight) return;
  auto rma = engine.ops.make_rma();
  rma->region = find_region(engine, channel, invitation.region).region;
  if (!rma->region || rma->region->placement) return;  // the CPU cannot touch GPU memory
  read_invitation(*rma, invitation, tail);
  if (rma->region->descriptor.judge(rma->verb, rma->here) != Status::ok) return;
  rma->space = rma->region->descriptor.parts;
  std::optional<rail::Claims> claims = join_claims(channel, invitation.ticket);
  if (!claims || !claims->begin(rma->pieces) || !claims->can_help()) return;
  std::unique_ptr<rail::PeerMemory> peer_memory = path->reach(rma->far->key.places);
  if (peer_memory->reach.method == rail::Method::none) return;
  rma->weight = sizeof(RmaOp) + sizeof(Op) + tail.size() + rma->here.placing_bytes() +
                rma->there.placing_bytes();
  engine.rma.stretches.resize(rail::max_stretches);
  Op& op = engine.ops.acquire();
  op.protocol = &assist_protocol;
  op.state = State::assisting;
  op.channel = &channel;
  op.priority = wire::priority_of(static_cast<std::uint8_t>(invitation.flags));
  op.result.bytes = rma->here.bytes;
  state.assist_weight += rma->weight;
  state.assisting.push(op);
  op.take_rma(std::move(rma));
  Transfer& transfer = engine.ops.need_transfer(op);
  transfer.claims = std::move(claims);
  transfer.peer_memory = std::move(peer_memory);
  start_copying(engine, transfer);
}

// The service thread does not help: it would take the core from an application that is computing,
// and keep the initiator waiting whenever it lost the core in the middle of a piece.
rail::Step advance_assist(Engine& engine, Op& op) noexcept {
  RmaOp& rma = *op.rma;
  const rail::CopyMode mode{
      rma.verb == wire::Verb::read ? rail::Direction::out : rail::Direction::in,
      cache_hint_of(rma.here.bytes)};
  const auto copy = [&](std::uint64_t index) {
    return copy_piece(engine, rma, index, [&](std::span<const rail::Stretch> stretches) {
      return op.transfer->peer_memory->copy(mode, stretches) == rail::CopyResult::done;
    });
  };
  bool copied = false;
  if (memory::Lease lease; !engine.unattended && lease.take(*rma.region))
    copied = help_with_piece(*op.channel, *op.transfer->claims, copy);
  // Of two halves, each core keeps to its own, which it has in its cache if the buffers are reused.
  if (!copied || rma.pieces.count() == 2) end_assist(engine, op);
  return copied ? rail::Step::copied : rail::Step::withdrawn;
}

void end_assist(Engine& engine, Op& op) noexcept {
  leave<Owned>(op);
  op.channel->rma.assist_weight -= op.rma->weight;
  engine.ops.release(op);
}

}  // namespace polyrail::engine
