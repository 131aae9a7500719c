#include "engine/rma/bounce.h"

#include "engine/bulk/chunks.h"
#include "engine/rma/direct.h"
#include "engine/rma/request.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

// This is longer than a service thread needs to notice that its application has gone.
constexpr Duration bounce_patience = std::chrono::milliseconds(20);

// A transfer decides to start again only within so small a part of it.
constexpr std::uint64_t most_redone = 16;

void make_direct(Channel& channel, Op& op) noexcept {
  withdraw_from_links(channel, op);
  op.rma->bounces = false;
  op.state = State::direct;
  op.transfer.reset();
}

// The target counts nothing that is cancelled, and its answer is not awaited.
void give_request_up(Engine& engine, Channel& channel, Op& op) {
  post_frame(engine, channel,
             wire::Finish{.request = op.id(), .verdict = wire::verdict_of(Status::cancelled)});
  channel.rma.orphans.emplace(op.id(), op.rma->weight);
  make_direct(channel, op);
}

// Gives a sum that only the target can keep growing.
std::uint64_t progress_of(const Channel& channel) noexcept {
  std::uint64_t sum = channel.stream.next_in;
  channel.rma.underway.for_each([&](const Op& op) {
    if (is_bouncing(op)) sum += op.transfer->cursor + op.transfer->coverage.prefix();
  });
  return sum;
}

}  // namespace

[[gnu::noinline]] bool choose_bounce(Engine& engine, Channel& channel, Op& op, const Route& route) {
  RmaOp& rma = *op.rma;
  if (route.reason != Reason::measured || channel.rma.stalled || !may_request(channel, rma))
    return false;
  const bool writes = rma.verb == wire::Verb::write;
  // A read that its target counts would have to wait for that count.
  if (writes ? !channel.stream.primary->neighbour->has_slots_to_spare() : rma.far->key.counted)
    return false;
  // The ring needs a core at the other end, and a target that is away wants its own for other work.
  rma.awaits_target = route.path->is_away();
  if (rma.awaits_target) return false;
  rail::Choice choice = route.path->choose(writes ? rail::Direction::out : rail::Direction::in,
                                           rma.there.bytes, rma.there.runs);
  if (!choice.takes_ring && !choice.stopwatch) return false;
  Transfer& transfer = engine.ops.need_transfer(op);
  transfer.stopwatch = std::move(choice.stopwatch);
  if (!choice.takes_ring) return false;
  if (writes) transfer.claims = make_claims(channel);
  rma.bounces = true;
  rma.generation = rma.far->key.generation;
  engine.wake(channel, engine.now + bounce_patience);
  return true;
}

bool start_again(Engine& engine, Op& op) {
  RmaOp& rma = *op.rma;
  Channel& channel = *op.channel;
  const rail::Link* const link = channel.stream.primary;
  if (!rma.awaits_target || link == nullptr || link->direct == nullptr) return false;
  // A helper that has been halted helps no more, so the start is put off for it, up to half-way.
  rma.restarting |= rma.pieces_done < rma.pieces.count() / most_redone &&
                    !link->direct->is_away() && may_request(channel, rma);
  if (!rma.restarting || rma.pieces_done > rma.pieces.count() / 2 || !halt_helper(op)) return false;
  rma.restarting = false;
  op.transfer.reset();
  rma.pieces_done = 0;
  const bool bounces =
      choose_bounce(engine, channel, op, {.reason = Reason::measured, .path = link->direct});
  rma.awaits_target = false;
  if (bounces) {
    op.state = State::requested;
    send_request(engine, channel, op);
  } else {
    begin_direct(engine, channel, op);
  }
  return true;
}

[[gnu::noinline]] void copy_instead(Engine& engine, Channel& channel, Op& op) {
  make_direct(channel, op);
  begin_direct(engine, channel, op);
}

bool take_back(Op& op) noexcept {
  if (!is_fenceable(op)) return false;
  op.rma->taking_back = true;
  return op.rma->verb == wire::Verb::read || op.transfer->claims->take_back();
}

void check_bounces(Engine& engine, Channel& channel) {
  RmaChannel& state = channel.rma;
  const std::uint64_t progress = progress_of(channel);
  if (std::exchange(state.progress_seen, progress) != progress) state.progress_at = engine.now;
  const bool stalled = engine.now - state.progress_at >= bounce_patience;
  bool any_left = false;
  for (Op* op = state.underway.first(); op != nullptr && !channel.ended;) {
    Op& each = *std::exchange(op, state.underway.next(*op));
    if (!is_bouncing(each) || each.rma->aborted) continue;
    if ((stalled || each.rma->taking_back) && take_back(each)) {
      state.stalled = true;
      give_request_up(engine, channel, each);
      begin_direct(engine, channel, each);
    } else {
      any_left = true;
    }
  }
  if (any_left) engine.wake(channel, engine.now + bounce_patience);
}

}  // namespace polyrail::engine
