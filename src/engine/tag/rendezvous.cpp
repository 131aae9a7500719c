#include "engine/tag/rendezvous.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/gpu_waiting.h"
#include "engine/bulk/quiesce.h"
#include "engine/bulk/riding_fin.h"
#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"
#include "engine/stream/control.h"
#include "engine/tag/blocked.h"
#include "engine/tag/direct.h"
#include "engine/tag/gpu.h"
#include "engine/tag/gpu_eager.h"
#include "engine/tag/kept.h"
#include "engine/tag/stash.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

bool is_whole(Status status) { return status == Status::ok || status == Status::truncated; }

wire::Outcome outcome_of(const Channel& channel, Status status, bool on_gpu) {
  if (is_whole(status)) return wire::Outcome::received;
  if (status == Status::slow_path) return wire::Outcome::slow_path;
  if (status == Status::device_error || (status == Status::bad_address && on_gpu) ||
      status == Status::out_of_resources) {
    return wire::Outcome::device_error;
  }
  return channel.leaving == Leaving::no ? wire::Outcome::cancelled : wire::Outcome::closing;
}

void conclude(Engine& engine, Op& receive, Status status) noexcept {
  leave<Owned>(receive);
  Channel* const channel = receive.channel;
  const std::uint64_t send = receive.remote_id;
  const bool on_gpu = receive.gpu != nullptr;
  complete(engine, receive, status);
  if (channel == nullptr) return;
  answer_rts(engine, *channel, send, outcome_of(*channel, status, on_gpu));
  await_reply(engine, *channel);
}

void end_landed(Engine& engine, Op& receive) {
  Transfer& transfer = *receive.transfer;
  const bool withdrawn = transfer.claims && !transfer.peer_memory &&
                         transfer.claims->conclude() == rail::Step::withdrawn;
  end_receive(engine, receive, withdrawn ? Status::withdrawn : status_when_whole(receive));
}

// Completes a quiescing receive if its sender can no longer write to the buffer.
bool end_receive_if_quiet(Engine& engine, Op& receive) noexcept {
  if (!receive.transfer->claims->quiet()) return false;
  conclude(engine, receive, receive.transfer->outcome);
  return true;
}

void open_rts(Engine& engine, Channel& channel, Op& receive) {
  if (OpenRts::node_type& spare = engine.tag.spare_rts) {
    spare.key() = receive.remote_id;
    // The node comes back if the stored message has left an entry.
    spare = channel.tag.open_rts.insert(std::move(spare)).node;
  }
  channel.tag.open_rts[receive.remote_id] = &receive;
}

}  // namespace

constinit const Protocol receive_protocol{
    .landed = end_landed,
    .copy_piece = advance_receive,
    .resume_on_gpu =
        [](Engine& engine, Op& op) {
          return op.channel != nullptr ? begin_when_ready(engine, op) : fill_when_ready(engine, op);
        },
    .crossed = end_crossed_receive,
    .end_if_quiet = end_receive_if_quiet,
    .fail = end_receive};

void begin_receive(Engine& engine, Channel& channel, Op& receive, std::uint8_t flags,
                   wire::Offer offer, wire::RailKey key) {
  ++engine.tag.late_receipts;
  // If a stash had begun, its CTS has ended the sender's offer.
  if (cancel_stash(engine, channel, receive.remote_id)) {
    note_stash_taken(channel);
    offer = {};
    key = {};
  }
  // The receive is listed first, so that the channel's end finds it if what follows throws.
  receive.protocol = &receive_protocol;
  receive.priority = wire::priority_of(flags);
  receive.state = State::receiving;
  receive.channel = &channel;
  channel.tag.receiving.push(receive);
  if (receive.result.bytes == 0) {
    conclude(engine, receive, status_when_whole(receive));
    return;
  }
  if (const std::optional<Status> status = take_kept(engine, channel, receive))
    return conclude(engine, receive, *status);
  if (channel.ended) return;
  engine.deferred = true;
  open_rts(engine, channel, receive);
  Transfer& transfer = engine.ops.need_transfer(receive);
  if (!receive.gpu) return fetch_payload(engine, channel, receive, offer, key);
  transfer.offer = offer;
  transfer.offer_key = key;
  wait_for(engine, *receive.gpu, GpuSide::Wait::to_begin);
}

void fetch_payload(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key) {
  if (!accept_direct(engine, channel, receive, offer, key)) pull(engine, channel, receive);
}

void end_receive(Engine& engine, Op& receive, Status status) noexcept {
  if (status == Status::cancelled && fill_at_once(engine, receive)) return;
  Transfer* const transfer = receive.transfer.get();
  if (transfer == nullptr) {
    conclude(engine, receive, status);
    return;
  }
  leave<Working>(*transfer);
  if (receive.channel != nullptr && (transfer->pulled || receive.gpu))
    withdraw_from_links(*receive.channel, receive);
  if (halt_helper(receive)) {
    conclude(engine, receive, status);
    return;
  }
  receive.state = State::quiescing;
  // A whole payload is worth waiting for; only a failure is reported early.
  await_quiet(engine, receive, status, is_whole(status) ? Duration::max() : quiesce_patience);
}

[[gnu::noinline]] void answer_rts(Engine& engine, Channel& channel, std::uint64_t send,
                                  wire::Outcome outcome) noexcept {
  if (auto node = channel.tag.open_rts.extract(send)) engine.tag.spare_rts = std::move(node);
  drop_kept(engine, channel, send);
  cancel_stash(engine, channel, send);
  channel.dropped |= outcome == wire::Outcome::closing;
  confined(engine, channel,
           [&] { notify(engine, channel, wire::Fin{.send = send, .outcome = outcome}); });
}

void on_cancel(Engine& engine, Channel& channel, const wire::Cancel& cancel) {
  if (const Found stored = find_rts(channel, cancel.send); stored.packed != nullptr)
    return drop_message(engine, claim_message(engine, stored), wire::Outcome::cancelled);
  const auto found = channel.tag.open_rts.find(cancel.send);
  if (found == channel.tag.open_rts.end()) return;  // our FIN crossed the cancel
  Op& op = *found->second;
  if (op.state == State::unexpected) {
    drop_message(engine, op, wire::Outcome::cancelled);
  } else if (op.state == State::claimed) {
    op.result.status = Status::withdrawn;
    op.channel = nullptr;
    answer_rts(engine, channel, cancel.send, wire::Outcome::cancelled);
  } else if (op.state == State::receiving) {
    end_receive(engine, op, Status::withdrawn);
  }
}

void pull_messages_again(Engine& engine, Channel& channel) {
  channel.tag.receiving.for_each([&](Op& receive) {
    if (receive.state == State::receiving && receive.transfer->pulled)
      pull(engine, channel, receive);
  });
  for (const auto& [send, stash] : channel.tag.stash.fetches) pull(engine, channel, *stash);
}

}  // namespace polyrail::engine
