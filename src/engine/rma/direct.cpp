#include "engine/rma/direct.h"

#include "engine/bulk/gpu_mapping.h"
#include "engine/bulk/select.h"
#include "engine/rma/bounce.h"
#include "engine/rma/completion.h"
#include "engine/rma/imports.h"
#include "engine/rma/request.h"
#include "engine/rma/stretches.h"

namespace polyrail::engine {
namespace {

using rail::CopyResult;

// A target that has let so many invitations pass is asleep or busy, and each one wakes its service
// thread for nothing. It then gets only one in so many bytes.
constexpr unsigned most_unhelped = 8;
constexpr std::uint64_t bytes_between_invitations = std::uint64_t{32} << 20U;

rail::Direction direction_of(wire::Verb verb) noexcept {
  return verb == wire::Verb::write ? rail::Direction::out : rail::Direction::in;
}

Status status_of(CopyResult failure) noexcept {
  return failure == CopyResult::stale ? Status::revoked : Status::peer_closed;
}

// Where buffers are reused, the second half is in the helper's cache, and taking it would slow both
// sides for several transfers. So a helper that lags a little is left to catch up.
bool leaves_half_to_helper(const Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  if (rma.pieces.count() != 2 || rma.pieces_done != 1 || op.channel->rma.unhelped != 0)
    return false;
  const Transfer* later = op.transfer.get();
  for (int lag = 0; lag < 16 && (later = Turns::Queue::after(*later)) != nullptr; ++lag) {
    if (later->op->state == State::direct && later->op->rma->pieces_done == 0) return true;
  }
  return false;
}

bool is_time_to_invite(RmaChannel& state, std::uint64_t bytes) noexcept {
  state.uninvited_bytes += bytes;
  if (state.unhelped >= most_unhelped && state.uninvited_bytes < bytes_between_invitations) {
    return false;
  }
  state.uninvited_bytes = 0;
  return true;
}

// A helper that needs longer for one piece than we do for all of them would only hold us up.
bool is_worth_help(const RmaOp& rma, const rail::Terms& terms) noexcept {
  const double helper =
      terms.reach.cost.of(rma.pieces.piece_bytes, (rma.here.runs / rma.pieces.count()) + 1);
  const double alone = rma.window->memory->reach.cost.of(rma.there.bytes, rma.there.runs);
  return terms.reach.method != rail::Method::none &&
         terms.registration.of(rma.buffer.length) + helper < 0.75 * alone;
}

// The path has judged only the first byte of a batch's span, and any later piece may be managed
// memory. As there, a source is asked about only once such memory is known to exist.
bool has_managed_piece(const Engine& engine, const RmaOp& rma) noexcept {
  if (rma.verb == wire::Verb::write && !engine.regions.has_met_managed()) return false;
  return std::ranges::any_of(rma.here.extents, [&](const memory::Layout::Extent& piece) {
    return engine.regions.migrates({memory::pointer_to(piece.start), 1});
  });
}

// Gives a key to this side's memory, or nothing if the target is not to help.
std::vector<std::byte> lend_memory(const Engine& engine, rail::DirectPath& path, Op& op) {
  const RmaOp& rma = *op.rma;
  if (rma.region && rma.region->descriptor.key.migrates) return {};
  const memory::Part& first = rma.space.front();
  const ConstBytes buffer(memory::pointer_to(first.address), first.length);
  const Access access = rma.verb == wire::Verb::write ? Access::read : Access::write;
  rail::Terms terms = path.terms(buffer, access);
  if (rma.region) terms.registration = {};
  if (!is_worth_help(rma, terms)) return {};
  if (rma.region) return path.share(*rma.region);
  // Between the pieces of a batch there may be anything, or nothing.
  if (rma.here.extents.size() > 1 &&
      (terms.reach.method == rail::Method::knem || has_managed_piece(engine, rma))) {
    return {};
  }
  op.transfer->loan = path.lend(buffer, access, terms.reach.method);
  return wire::encode_key(
      {.by_address = first.start != 0,
       .places = {
           {.address = first.address, .length = first.length, .rails = {op.transfer->loan.key}}}});
}

void invite(Engine& engine, Channel& channel, Op& op) {
  RmaOp& rma = *op.rma;
  rail::DirectPath& path = *channel.stream.primary->direct;
  if (!channel.stream.primary->neighbour->has_slots_to_spare() ||
      channel.stream.control_bytes > wire::max_open_weight / 4 ||
      channel.stream.control.size() > 64 || !is_time_to_invite(channel.rma, rma.here.bytes)) {
    return;
  }
  const std::vector<std::byte> key = lend_memory(engine, path, op);
  std::optional<rail::Claims>& claims = op.transfer->claims;
  if (!key.empty()) claims = make_claims(channel);
  if (!claims) return;
  claims->begin(rma.pieces);
  const wire::Invitation invitation{
      .region = {.id = rma.far->key.id, .generation = rma.far->key.generation},
      .ticket = claims->ticket(),
      .piece_bytes = rma.pieces.piece_bytes,
      .reads = rma.verb == wire::Verb::read ? 1U : 0U,
      .flags = wire::flags_of(op.priority)};
  post_frame(engine, channel, invitation,
             rma.there.encoded_bytes() + rma.here.encoded_bytes() + key.size(),
             [&](std::byte* to) { std::ranges::copy(key, rma.here.encode(rma.there.encode(to))); });
}

void end_copy(Engine& engine, Op& op, CopyResult result) {
  if (result == CopyResult::done) return end_direct(engine, op);
  if (result == CopyResult::stale) return abort_rma(engine, op, Status::revoked);
  // The target's engine can still carry the op out. If the link is shut, its end will say why
  // instead.
  RmaOp& rma = *op.rma;
  halt_helper(op);
  rma.refused = true;
  start_copying(engine, engine.ops.need_transfer(op));
  if (result == CopyResult::shut) return;
  close_window(*rma.import);
  if (!fall_back(engine, *op.channel, "one-sided transfers"))
    abort_rma(engine, op, Status::slow_path);
}

// All values change in one step, so that an atomic that fails has changed none.
bool apply_through_window(const RmaOp& rma) noexcept {
  const ConstBytes inputs(rma.operands);
  memory::Operands operands{
      .given = inputs.data(),
      .expected = inputs.last(inputs.size() / 2).data(),
      .previous = rma.space.empty() ? nullptr : memory::pointer_to(rma.buffer.address)};
  return rma.window->change_and_count(rma.verb, [&] {
    memory::Walk there(rma.there, rma.far->parts, 0);
    for (std::uint64_t left = rma.there.bytes; left != 0;) {
      const memory::Walk::Run run = there.peek(left);
      const std::uint64_t offset = run.address - rma.far->parts[run.part].address;
      memory::apply(rma.arithmetic, {rma.window->mapped[run.part] + offset, run.length}, operands);
      there.pass(run.length);
      left -= run.length;
    }
  });
}

// Adds the op to its region's counts. An atomic was counted as it was applied.
CopyResult count_at_target(const Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  if (op.gpu && rma.far->key.counted) op.gpu->visit->entry->count(rma.verb);
  return op.gpu || rma.verb == wire::Verb::atomic ? CopyResult::done : rma.window->count(rma.verb);
}

CopyResult copy_next_piece(Engine& engine, RmaOp& rma) noexcept {
  CopyResult result = CopyResult::done;
  copy_piece(engine, rma, rma.pieces_done++, [&](std::span<const rail::Stretch> stretches) {
    return (result = rma.window->copy({direction_of(rma.verb), cache_hint_of(rma.here.bytes)},
                                      stretches)) == CopyResult::done;
  });
  return result;
}

rail::Step request_instead(Engine& engine, Op& op) {
  RmaOp& rma = *op.rma;
  // If the op has bounced, the answer to that has to come first.
  if (!halt_helper(op) || !may_request(*op.channel, rma) ||
      op.channel->rma.orphans.contains(op.id()))
    return rail::Step::waiting;
  leave<Working>(*op.transfer);
  op.transfer->claims.reset();
  op.state = State::requested;
  // Some bytes are in this region already, so the op must not go on in another with the same id.
  rma.generation = rma.far->key.generation;
  send_request(engine, *op.channel, op);
  return rail::Step::refused;
}

}  // namespace

[[gnu::noinline]] void begin_direct(Engine& engine, Channel& channel, Op& op) {
  RmaOp& rma = *op.rma;
  if (rma.verb == wire::Verb::atomic) {
    if (apply_through_window(rma)) return end_direct(engine, op);
    return end_rma(engine, op, status_of(rma.window->why_not()));
  }
  if (rma.here.bytes == 0) return end_direct(engine, op);
  engine.rma.stretches.resize(rail::max_stretches);
  rma.pieces = rail::Pieces::of(rma.here.bytes, rma.here.bytes >= smallest_shared);
  if (rma.pieces.count() == 1) return end_copy(engine, op, copy_next_piece(engine, rma));
  start_copying(engine, engine.ops.need_transfer(op));
  // Long lists take a while to send, and posting has to be quick. A pass follows soon.
  rma.invites_later = rma.here.encoded_bytes() + rma.there.encoded_bytes() > longest_body(channel);
  if (!rma.invites_later) invite(engine, channel, op);
}

rail::Step advance_direct(Engine& engine, Op& op) {
  using rail::Step;
  RmaOp& rma = *op.rma;
  if (rma.refused) return request_instead(engine, op);
  if (start_again(engine, op)) return Step::finished;
  if (std::exchange(rma.invites_later, false)) invite(engine, *op.channel, op);
  rail::Claims* const claims = op.transfer->claims ? &*op.transfer->claims : nullptr;
  // With nobody to wait for us, a piece only has to leave messages their turn.
  if (claims == nullptr && rma.pieces_done == 0)
    rma.pieces.piece_bytes = 2 * rail::Pieces::usual_bytes;
  const bool claimed = claims == nullptr || (!leaves_half_to_helper(op) && claims->claim_front());
  CopyResult result = claimed ? copy_next_piece(engine, rma) : CopyResult::done;
  Step step = rma.pieces_done == rma.pieces.count() ? Step::finished : Step::waiting;
  if (claims != nullptr && result == CopyResult::done) step = claims->conclude();
  if (step == Step::withdrawn) result = CopyResult::shut;  // No honest target withdraws.
  if (result == CopyResult::done && step == Step::waiting) return claimed ? Step::copied : step;
  end_copy(engine, op, result);
  return Step::finished;
}

void end_direct(Engine& engine, Op& op) {
  Channel& channel = *op.channel;
  RmaOp& rma = *op.rma;
  rail::Traffic& traffic = op.gpu ? gpu_traffic_of(channel) : *channel.stream.traffic;
  if (const CopyResult result = count_at_target(op); result != CopyResult::done)
    return end_rma(engine, op, status_of(result));
  if (op.transfer && op.transfer->claims) {
    unsigned& unhelped = channel.rma.unhelped;
    unhelped = rma.pieces_done < rma.pieces.count() ? 0 : std::min(unhelped + 1, most_unhelped);
  }
  const bool writes = rma.verb == wire::Verb::write;
  announce_direct(engine, channel, traffic, *rma.far,
                  {.bytes = rma.there.bytes,
                   .sent = writes ? rma.here.bytes : rma.operands.size(),
                   .received = writes ? 0 : rma.here.bytes},
                  rma.notification);
  rma.holds_notification = false;
  end_rma(engine, op, Status::ok);
}

}  // namespace polyrail::engine
