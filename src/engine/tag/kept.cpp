#include "engine/tag/kept.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/push.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"
#include "engine/stream/control.h"
#include "engine/stream/transmit.h"
#include "engine/tag/delivery.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

// On a network, cancelling a kept message needs our answer, which a stopped process cannot give. A
// receive that is later than this hardly notices a round trip.
constexpr Duration keeping_time = std::chrono::milliseconds(10);
constexpr int most_kept = 64;
constexpr std::size_t most_kept_from_network = std::size_t{1} << 20U;

Op* find_kept(const Channel& channel, std::uint64_t send) noexcept {
  Op* kept = channel.tag.kept.first();
  while (kept != nullptr && kept->remote_id != send) kept = channel.tag.kept.next(*kept);
  return kept;
}

// A sender pushes only so far ahead of receives that take its messages in order. A network link's
// own limit is no guide to the peer's, since it follows the rate at which we send.
std::uint64_t most_kept_bytes(const Engine& engine, const Channel& channel) noexcept {
  const rail::Link* const link = channel.stream.primary;
  const bool on_ring = link != nullptr && link->rings != nullptr;
  return std::min<std::uint64_t>(engine.options.eager_credit,
                                 on_ring ? link->traits.max_push : most_kept_from_network);
}

bool has_room(const Engine& engine, const Channel& channel, std::uint64_t length) noexcept {
  int count = 0;
  channel.tag.kept.for_each([&](const Op& kept) {
    length += kept.capacity;
    ++count;
  });
  return count < most_kept && length <= most_kept_bytes(engine, channel);
}

void release(Engine& engine, Op& kept) noexcept {
  leave<Owned>(kept);
  withdraw_from_links(*kept.channel, kept);
  engine.ops.release(kept);
}

void give_up(Engine& engine, Op& kept) noexcept {
  Channel& channel = *kept.channel;
  const wire::PushDropped dropped{.send = kept.remote_id};
  release(engine, kept);
  confined(engine, channel, [&] { notify(engine, channel, dropped); });
}

constexpr Protocol kept_protocol{
    .landed = [](Engine&, Op&) {},
    .fail = [](Engine& engine, Op& kept, Status) noexcept { give_up(engine, kept); }};

// From a network, a large message fails on memory that is not there. It must not fault.
bool is_writable(Engine& engine, const Op& receive) {
  receive.slice(0, receive.result.bytes, engine.scratch);
  return std::ranges::all_of(engine.scratch, std::cref(engine.options.is_writable));
}

}  // namespace

void keep_push(Engine& engine, Channel& channel) {
  const PushIn& push = channel.bulk.push_in;
  const Op* const message = find_rts(channel, push.send).op;
  if (message == nullptr || message->result.message_bytes != push.length ||
      find_kept(channel, push.send) != nullptr || !has_room(engine, channel, push.length)) {
    return;
  }
  std::unique_ptr<std::byte[]> room(new (std::nothrow) std::byte[push.length]);
  if (!room) return;
  // The op is listed first, so that the channel's end finds it if what follows throws.
  Op& kept = engine.ops.acquire();
  kept.protocol = &kept_protocol;
  kept.state = State::keeping;
  kept.hold_for(channel, push.send, std::move(room), push.length);
  channel.tag.kept.push(kept);
  Transfer& transfer = engine.ops.need_transfer(kept);
  transfer.pulled = true;
  transfer.patience = engine.now + keeping_time;
  if (message->transfer) transfer.claims = join_claims(channel, message->transfer->offer.ticket);
  if (take_push(channel, kept) == 0) return release(engine, kept);
  engine.wake(channel, transfer.patience);
}

std::optional<Status> take_kept(Engine& engine, Channel& channel, Op& receive) {
  Op* const kept = find_kept(channel, receive.remote_id);
  if (kept == nullptr) return std::nullopt;
  Transfer& transfer = *kept->transfer;
  if (receive.gpu || transfer.coverage.prefix() != kept->capacity ||
      !(channel.stream.lossless || is_writable(engine, receive))) {
    give_up(engine, *kept);
    return std::nullopt;
  }
  if (transfer.claims && transfer.claims->conclude() == rail::Step::withdrawn)
    return Status::withdrawn;
  copy_into(receive, kept->base);
  count_received(channel, kept->capacity);
  release(engine, *kept);
  return status_when_whole(receive);
}

void drop_kept(Engine& engine, Channel& channel, std::uint64_t send) noexcept {
  if (Op* const kept = find_kept(channel, send)) give_up(engine, *kept);
}

void free_all_kept(Engine& engine, Channel& channel) noexcept {
  while (Op* const kept = channel.tag.kept.first()) release(engine, *kept);
}

void expire_kept(Engine& engine, Channel& channel) {
  while (Op* const kept = channel.tag.kept.first()) {
    if (kept->transfer->patience > engine.now)
      return engine.wake(channel, kept->transfer->patience);
    give_up(engine, *kept);
  }
}

}  // namespace polyrail::engine
