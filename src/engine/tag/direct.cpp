#include "engine/tag/direct.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/push.h"
#include "engine/bulk/select.h"
#include "engine/core/confine.h"
#include "engine/stream/control.h"
#include "engine/tag/gpu.h"
#include "engine/tag/rendezvous.h"

namespace polyrail::engine {
namespace {

using rail::Step;

constexpr std::string_view large_messages = "large messages";

// Below this, the sender's help arrives later than the receiver would have finished alone.
constexpr std::size_t smallest_halved = std::size_t{64} << 10U;

// `access` is what the peer would do to the first `length` bytes of the op's buffer.
Route route_of(const Channel& channel, const Op& op, std::size_t length, Access access) {
  if (channel.stream.primary == nullptr) return {};
  return select(channel, {.kind = TransferShape::Kind::message,
                          .bytes = length,
                          .pieces = std::max<std::size_t>(op.parts.size(), 1),
                          .buffer = op.base,
                          .access = access});
}

bool copy_message_piece(const Op& op, rail::Direction direction, std::uint64_t index) noexcept {
  const Transfer& transfer = *op.transfer;
  const std::uint64_t offset = transfer.pieces.offset(index);
  const rail::Stretch piece{.local = op.base + offset,
                            .remote = transfer.peer_address + offset,
                            .length = transfer.pieces.size(index)};
  return transfer.peer_memory->copy({direction}, {&piece, 1}) == rail::CopyResult::done;
}

}  // namespace

// Where we know of no method, the offer is still made: the receiver may know better, and says why
// if it does not. A message that cannot be offered still gets claims, so that it can be pushed.
Offering offer_direct(Engine& engine, Channel& channel, Op& send) {
  if (send.gpu) return offer_from_gpu(channel, send);
  const Route route = route_of(channel, send, send.capacity, Access::read);
  if (route.fallback && engine.options.strict && !fall_back(engine, channel, large_messages))
    return {.forbidden = true};
  if (send.capacity <= channel.stream.eager_limit) return {};
  std::optional<rail::Claims> claims = make_claims(channel);
  if (!claims) return {.may_push = true};
  Transfer& transfer = engine.ops.need_transfer(send);
  transfer.offer = {.ticket = claims->ticket()};
  transfer.claims = std::move(claims);
  if (route.path != nullptr && route.reason != Reason::knem_is_dearer) {
    transfer.offer.address = memory::address_of(send.base);
    transfer.loan = route.path->lend({send.base, send.capacity}, Access::read, route.method);
  }
  // A copy by key beats the ring, so a push would be wasted, or be kept in its place.
  return {
      .offer = transfer.offer, .key = transfer.loan.key, .may_push = transfer.loan.key.kind == 0};
}

bool accept_direct(Engine& engine, Channel& channel, Op& receive, const wire::Offer& offer,
                   const wire::RailKey& key) {
  if (wire::rail_key::is_gpu(key.kind)) return false;
  Transfer& transfer = *receive.transfer;
  // Under claims, a pushed message can be withdrawn until it is whole here.
  if (is_being_pushed(channel, receive)) transfer.claims = join_claims(channel, offer.ticket);
  if (offer.address == 0) return false;
  const std::size_t length = receive.result.bytes;
  const Route route = route_of(channel, receive, length, Access::write);
  if (route.path == nullptr) return false;
  rail::Acceptance acceptance = route.path->accept(offer.address, length, key);
  transfer.stopwatch = std::move(acceptance.stopwatch);
  if (acceptance.refused && !fall_back(engine, channel, large_messages)) {
    end_receive(engine, receive, Status::slow_path);
    return true;
  }
  if (acceptance.source && !transfer.claims) transfer.claims = join_claims(channel, offer.ticket);
  if (!transfer.claims || !acceptance.source) return false;
  transfer.peer_memory = std::move(acceptance.source);
  transfer.peer_address = offer.address;
  // A lone message is halved, so that both cores work on it. Among several, each core takes its
  // own.
  transfer.pieces = rail::Pieces::of(
      length, length >= smallest_halved && channel.tag.receiving.first() == &receive);
  transfer.claims->begin(transfer.pieces);
  // Pinning the buffer pays only if the sender has a piece to take.
  if (route.method != rail::Method::knem || transfer.pieces.piece_bytes < length)
    transfer.loan = route.path->lend({receive.base, length}, Access::write, route.method);
  transfer.direct_traffic = channel.stream.traffic;
  notify(engine, channel,
         wire::Share{.send = receive.remote_id,
                     .destination = {.address = memory::address_of(receive.base),
                                     .length = length,
                                     .piece_bytes = transfer.pieces.piece_bytes}},
         transfer.loan.key);
  start_copying(engine, transfer);
  return true;
}

void on_share(Engine& engine, Channel& channel, const wire::Share& share,
              const wire::RailKey& key) {
  Op* const send = find_transfer(engine, channel, share.send, State::awaiting);
  if (send == nullptr) return;  // It has been withdrawn.
  const auto [address, length, piece_bytes] = share.destination;
  Transfer* const transfer = send->transfer.get();
  rail::DirectPath* const path =
      channel.stream.primary != nullptr ? channel.stream.primary->direct : nullptr;
  require(path != nullptr && transfer != nullptr && transfer->claims &&
              transfer->offer.address != 0 && !transfer->peer_memory && length != 0 &&
              length <= send->capacity && piece_bytes != 0 &&
              piece_bytes <= rail::Pieces::of(length, false).piece_bytes &&
              transfer->claims->begin({.length = length, .piece_bytes = piece_bytes}),
          "it asked for a direct copy that was not offered");
  note_copied_directly(channel, *transfer);
  transfer->pieces = {.length = length, .piece_bytes = piece_bytes};
  const wire::Place place{.address = address, .length = length, .rails = {key}};
  transfer->peer_memory = path->reach({&place, 1});
  transfer->peer_address = address;
  transfer->direct_traffic = channel.stream.traffic;
  if (transfer->peer_memory->reach.method != rail::Method::none) start_copying(engine, *transfer);
}

void count_message(Channel& channel, const Transfer& transfer, rail::Direction direction) noexcept {
  if (transfer.direct_traffic == nullptr) return;
  const std::uint64_t sent = direction == rail::Direction::out ? transfer.pieces.length : 0;
  count_direct(channel, *transfer.direct_traffic, sent, transfer.pieces.length - sent);
}

Step advance_receive(Engine& engine, Op& receive) {
  Transfer& transfer = *receive.transfer;
  const std::optional<std::uint64_t> index = transfer.claims->claim_front();
  const bool failed = index && !copy_message_piece(receive, rail::Direction::in, *index);
  const Step failure = failed && transfer.claims->is_withdrawn() ? Step::withdrawn : Step::refused;
  const Step step = failed ? failure : transfer.claims->conclude();
  if (step == Step::finished) {
    count_message(*receive.channel, transfer, rail::Direction::in);
    end_receive(engine, receive, status_when_whole(receive));
  } else if (step == Step::withdrawn) {
    end_receive(engine, receive, Status::withdrawn);
  } else if (step == Step::refused) {
    leave<Working>(transfer);
    transfer.claims->halt();
    if (fall_back(engine, *receive.channel, large_messages)) {
      pull(engine, *receive.channel, receive);
    } else {
      end_receive(engine, receive, Status::slow_path);
    }
  }
  return index && step == Step::waiting ? Step::copied : step;
}

Step advance_send(Engine& /*engine*/, Op& send) {
  const auto copy = [&](std::uint64_t index) {
    return copy_message_piece(send, rail::Direction::out, index);
  };
  if (help_with_piece(*send.channel, *send.transfer->claims, copy)) return Step::copied;
  leave<Working>(*send.transfer);
  return Step::finished;
}

}  // namespace polyrail::engine
