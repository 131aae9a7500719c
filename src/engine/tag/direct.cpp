#include "engine/tag/direct.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/core/confine.h"
#include "engine/stream/control.h"
#include "engine/stream/transmit.h"
#include "engine/tag/gpu.h"
#include "engine/tag/rendezvous.h"

namespace polyrail::engine {
namespace {

using rail::Step;

constexpr std::string_view large_messages = "large messages";

// A message that is an RTS only for want of credit is too small to gain.
rail::DirectPath* path_for(const Channel& channel, const Op& op, std::size_t length) {
  const bool suitable =
      channel.stream.primary != nullptr && op.parts.empty() && length > channel.stream.eager_limit;
  return suitable ? channel.stream.primary->direct : nullptr;
}

}  // namespace

// Between attach and the ring the receiver chooses, by measuring both.
Route route_of_message(const Channel& channel, const rail::Terms& terms,
                       std::size_t bytes) noexcept {
  if (terms.reach.method == rail::Method::knem)
    return weigh(*channel.stream.primary, terms, bytes, 1);
  return {.method = terms.reach.method, .fallback = terms.reach.refused};
}

// Where we know of no method, the offer is still made: the receiver may know better, and says why
// if it does not.
Offering offer_direct(Engine& engine, Channel& channel, Op& send) {
  if (send.gpu) return offer_from_gpu(channel, send);
  Offering offering;
  rail::DirectPath* const path = path_for(channel, send, send.capacity);
  if (path == nullptr) return offering;
  const ConstBytes source(send.base, send.capacity);
  const rail::Terms terms = path->terms(source, Access::read);
  const Route route = route_of_message(channel, terms, source.size());
  offering.forbidden =
      route.fallback && engine.options.strict && !fall_back(engine, channel, large_messages);
  if (offering.forbidden || route.method != terms.reach.method) return offering;
  if (auto offered = path->offer(source, offering.offer)) {
    Transfer& transfer = send.need_transfer();
    transfer.offered = std::move(offered);
    transfer.loan = path->lend(source, Access::read, route.method);
    offering.key = transfer.loan.key;
  }
  return offering;
}

bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key) {
  rail::DirectPath* const path = path_for(channel, receive, receive.result.bytes);
  if (path == nullptr || offer.address == 0 || wire::rail_key::is_gpu(key.kind)) return false;
  Transfer& transfer = *receive.transfer;
  const Bytes destination(receive.base, receive.result.bytes);
  transfer.accepted = path->accept(offer, key, destination);
  if (transfer.accepted.refused && !fall_back(engine, channel, large_messages)) {
    end_receive(engine, receive, Status::slow_path);
    return true;
  }
  if (!transfer.accepted.copy) return false;
  const wire::Destination share = transfer.accepted.copy->destination();
  const rail::Terms terms = path->terms(destination, Access::write);
  // Pinning it pays only if the sender has a piece to take.
  if (terms.reach.method != rail::Method::knem || share.piece_bytes < share.length) {
    transfer.loan = path->lend(destination, Access::write,
                               route_of_message(channel, terms, destination.size()).method);
  }
  transfer.direct_traffic = channel.stream.traffic;
  transfer.direct_bytes = receive.result.bytes;
  notify(engine, channel, wire::Share{.send = receive.remote_id, .destination = share},
         transfer.loan.key);
  start_copying(engine, transfer);
  return true;
}

void on_share(Engine& engine, Channel& channel, const wire::Share& share,
              const wire::RailKey& key) {
  Op* const send = find_transfer(engine, channel, share.send, State::awaiting);
  if (send == nullptr) return;  // withdrawn
  Transfer* const transfer = send->transfer.get();
  require(
      transfer != nullptr && transfer->offered && transfer->offered->join(share.destination, key),
      "it asked for a direct copy that was not offered");
  transfer->direct_traffic = channel.stream.traffic;
  transfer->direct_bytes = share.destination.length;
  start_copying(engine, *transfer);
}

void count_direct(Channel& channel, const Transfer& transfer, rail::Direction direction) noexcept {
  if (transfer.direct_traffic == nullptr) return;
  (direction == rail::Direction::out ? count_sent : count_received)(channel, transfer.direct_bytes);
  transfer.direct_traffic->direct += transfer.direct_bytes;
}

Step advance_receive(Engine& engine, Op& receive) {
  Transfer& transfer = *receive.transfer;
  const Step step = transfer.accepted.copy->advance();
  if (step == Step::finished) {
    count_direct(*receive.channel, transfer, rail::Direction::in);
    end_receive(engine, receive, status_when_whole(receive));
  } else if (step == Step::withdrawn) {
    end_receive(engine, receive, Status::withdrawn);
  } else if (step == Step::refused) {
    leave<Working>(transfer);
    transfer.accepted.copy->stop();
    if (fall_back(engine, *receive.channel, large_messages)) {
      pull(engine, *receive.channel, receive);
    } else {
      end_receive(engine, receive, Status::slow_path);
    }
  }
  return step;
}

Step advance_send(Engine& /*engine*/, Op& send) {
  Transfer& transfer = *send.transfer;
  const Step step = transfer.offered->advance();
  if (step != Step::copied) leave<Working>(transfer);
  return step;
}

}  // namespace polyrail::engine
