#include "engine/rendezvous.h"

#include "engine/bulk.h"
#include "engine/completions.h"
#include "engine/direct.h"
#include "engine/fencing.h"
#include "engine/gpu_waiting.h"
#include "engine/guard.h"
#include "engine/receiving.h"
#include "engine/stashing.h"
#include "engine/transmit.h"
#include "engine/unmatched.h"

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
  answer_envelope(engine, *channel, send, outcome_of(*channel, status, on_gpu));
}

}  // namespace

void begin_receive(Engine& engine, Channel& channel, Op& receive, wire::Offer offer,
                   wire::RailKey key) {
  // A pull has ended the sender's offer.
  if (cancel_stash(engine, channel, receive.remote_id)) {
    offer = {};
    key = {};
  }
  // First, so that the channel's end finds the receive if what follows throws.
  receive.state = State::receiving;
  receive.channel = &channel;
  channel.receiving.push(receive);
  if (receive.result.bytes == 0) {
    conclude(engine, receive, status_when_whole(receive));
    return;
  }
  channel.envelopes.insert_or_assign(receive.remote_id, &receive);
  Transfer& transfer = receive.need_transfer();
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
  Transfer* const transfer = receive.transfer.get();
  if (transfer == nullptr) {
    conclude(engine, receive, status);
    return;
  }
  leave<Working>(*transfer);
  if (receive.channel != nullptr && (transfer->pulled || receive.gpu))
    withdraw_from_links(engine, *receive.channel, receive);
  rail::DirectReceive* const copy = transfer->accepted.copy.get();
  if (copy != nullptr) copy->stop();
  if (copy == nullptr || copy->quiet()) {
    conclude(engine, receive, status);
    return;
  }
  receive.state = State::fencing;
  // A whole payload is worth waiting for; only a failure is reported early.
  await_quiet(engine, receive, status, is_whole(status) ? Duration::max() : fence_patience);
}

bool end_receive_if_quiet(Engine& engine, Op& receive) noexcept {
  if (!receive.transfer->accepted.copy->quiet()) return false;
  conclude(engine, receive, receive.transfer->outcome);
  return true;
}

void answer_envelope(Engine& engine, Channel& channel, std::uint64_t send,
                     wire::Outcome outcome) noexcept {
  channel.envelopes.erase(send);
  cancel_stash(engine, channel, send);
  channel.dropped |= outcome == wire::Outcome::closing;
  guarded(engine, channel,
          [&] { notify(engine, channel, wire::Done{.send = send, .outcome = outcome}); });
}

void on_withdraw(Engine& engine, Channel& channel, const wire::Withdraw& withdraw) {
  if (const Found stored = find_envelope(channel, withdraw.send); stored.packed != nullptr)
    return drop_message(engine, claim_message(engine, stored), wire::Outcome::cancelled);
  const auto found = channel.envelopes.find(withdraw.send);
  if (found == channel.envelopes.end()) return;  // our answer crossed it
  Op& op = *found->second;
  if (op.state == State::unmatched) {
    drop_message(engine, op, wire::Outcome::cancelled);
  } else if (op.state == State::claimed) {
    op.result.status = Status::withdrawn;
    op.channel = nullptr;
    answer_envelope(engine, channel, withdraw.send, wire::Outcome::cancelled);
  } else if (op.state == State::receiving) {
    end_receive(engine, op, Status::withdrawn);
  }
}

}  // namespace polyrail::engine
