#include "engine/direct.h"

#include "engine/bulk.h"
#include "engine/guard.h"
#include "engine/rendezvous.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

using rail::Step;

// A message that is an envelope only for want of credit is too small to gain.
rail::DirectPath* path_for(const Channel& channel, const Op& op, std::size_t length) {
  const bool suitable =
      channel.primary != nullptr && op.parts.empty() && length > channel.eager_limit;
  return suitable ? channel.primary->direct() : nullptr;
}

Step advance_receive(Engine& engine, Op& receive) {
  Transfer& transfer = *receive.transfer;
  const Step step = transfer.accepted.copy->advance();
  if (step == Step::finished) {
    count_direct(transfer, &rail::Traffic::received);
    end_receive(engine, receive, status_when_whole(receive));
  } else if (step == Step::withdrawn) {
    end_receive(engine, receive, Status::withdrawn);
  } else if (step == Step::refused) {
    leave<Working>(transfer);
    transfer.accepted.copy->stop();
    receive.channel->primary->direct()->tell_of_fallback();
    pull(engine, *receive.channel, receive);
  }
  return step;
}

Step advance_send(Transfer& transfer) {
  const Step step = transfer.offered->advance();
  if (step != Step::copied) leave<Working>(transfer);
  return step;
}

}  // namespace

wire::Offer offer_direct(Channel& channel, Op& send) {
  wire::Offer offer;
  if (rail::DirectPath* const path = path_for(channel, send, send.capacity)) {
    if (auto offered = path->offer({send.base, send.capacity}, offer)) {
      send.need_transfer().offered = std::move(offered);
    }
  }
  return offer;
}

bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer) {
  rail::DirectPath* const path = path_for(channel, receive, receive.result.bytes);
  if (path == nullptr || offer.address == 0) return false;
  Transfer& transfer = *receive.transfer;
  transfer.accepted = path->accept(offer, {receive.base, receive.result.bytes});
  if (!transfer.accepted.copy) return false;
  transfer.direct_traffic = channel.traffic;
  transfer.direct_bytes = receive.result.bytes;
  notify(
      engine, channel,
      wire::Share{.send = receive.remote_id, .destination = transfer.accepted.copy->destination()});
  engine.copying.push(transfer);
  return true;
}

void on_share(Engine& engine, Channel& channel, const wire::Share& share) {
  Op* const send = find_transfer(engine, channel, share.send, State::awaiting);
  if (send == nullptr) return;  // withdrawn
  Transfer* const transfer = send->transfer.get();
  require(transfer != nullptr && transfer->offered && transfer->offered->join(share.destination),
          "it asked for a direct copy that was not offered");
  transfer->direct_traffic = channel.traffic;
  transfer->direct_bytes = share.destination.length;
  engine.copying.include(*transfer);
}

bool copy_a_piece(Engine& engine) noexcept {
  bool worked = false;
  for (Transfer* transfer = engine.copying.first(); transfer != nullptr;) {
    Transfer* const following = engine.copying.next(*transfer);
    Op& op = *transfer->op;
    Channel& channel = *op.channel;
    const bool receiving = op.state == State::receiving;
    Step step = Step::copied;
    guarded(engine, channel,
            [&] { step = receiving ? advance_receive(engine, op) : advance_send(*transfer); });
    // The end of a channel takes its transfers along, perhaps `following` too.
    if (step == Step::copied || channel.ended || (receiving && step != Step::waiting)) return true;
    worked |= step != Step::waiting;
    transfer = following;
  }
  return worked;
}

void count_direct(const Transfer& transfer, std::uint64_t rail::Traffic::* direction) noexcept {
  if (transfer.direct_traffic == nullptr) return;
  transfer.direct_traffic->*direction += transfer.direct_bytes;
  transfer.direct_traffic->direct += transfer.direct_bytes;
}

}  // namespace polyrail::engine
