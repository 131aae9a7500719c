#include "engine/tag/blocked.h"

#include "engine/core/naming.h"
#include "engine/stream/control.h"
#include "engine/tag/stash.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

// Nothing may have moved for this long before a sender is freed. An application that makes no calls
// is most likely computing, and its senders should not fill its memory meanwhile.
constexpr Duration standstill = std::chrono::milliseconds(1);
constexpr Duration unattended_standstill = std::chrono::milliseconds(100);
constexpr Duration between_idle_looks = std::chrono::milliseconds(10);
// A peer's allowance grows in steps. After a standstill of one second it may have reached one of
// the other two sizes, depending on whether the application does anything but wait.
constexpr std::uint64_t allowance_step = 4 << 20;
constexpr double busy_growth = 16 << 20;
constexpr double idle_growth = 256 << 20;
// A list of ids has room for so many without being pruned or shrunk.
constexpr std::size_t short_list = 1024;

constexpr Duration first_look_at_credit = std::chrono::seconds(1);
constexpr std::chrono::seconds long_wait_for_credit{10};

void prune_waiting(Channel& channel) {
  BlockedPeer& blocked = channel.tag.blocked;
  blocked.waiting.erase(blocked.waiting.begin(),
                        blocked.waiting.begin() + static_cast<std::ptrdiff_t>(blocked.next));
  std::erase_if(blocked.waiting, [&](std::uint64_t send) { return !find_rts(channel, send); });
  require(blocked.waiting.size() <= wire::max_unanswered + wire::max_parting_extra,
          "it sent many RTS frames with one id");
  blocked.next = 0;
  blocked.prune_at = 2 * blocked.waiting.size();
}

void forget_waiting(BlockedPeer& blocked) noexcept {
  blocked.waiting.clear();
  if (blocked.waiting.capacity() > short_list) blocked.waiting = std::vector<std::uint64_t>();
  blocked.next = blocked.prune_at = 0;
}

void allow_overdraft(Engine& engine, Channel& channel) {
  ReceiveCredit& credit = channel.stream.receive_credit;
  if (may_store_more(engine, engine.options.eager_credit) &&
      credit.held() + 2 * engine.granted_credit() <= wire::max_held) {
    notify(engine, channel, wire::Overdraft{.until = credit.allow_overdraft()});
  }
}

// Returns how many bytes of the peer's we store beyond its credit.
std::uint64_t excess_of(const Engine& engine, const Channel& channel) noexcept {
  const std::uint32_t held = channel.stream.receive_credit.held();
  const std::uint64_t overdrawn = held - std::min(held, engine.granted_credit());
  return (overdrawn * wire::credit_unit) + channel.record->tag.stashed_bytes +
         channel.tag.stash.fetching_bytes;
}

// Receipts are read off the credit, so that an eager message has nothing more to count.
Time idle_since(Engine& engine) noexcept {
  IdleWatch& idle = engine.tag.idle;
  if (engine.now < idle.looked_at + standstill) return idle.since;
  std::uint32_t receipts = engine.tag.late_receipts;
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    if (const auto& channel = engine.peers.at(index).channel)
      receipts += channel->stream.receive_credit.freed();
  }
  if (std::exchange(idle.receipts, receipts) != receipts || engine.unattended)
    idle.since = engine.now;
  idle.looked_at = engine.now;
  return idle.since;
}

// Returns from when on we may store more of the peer's, if nothing moves. What other peers have
// stored counts too, but never holds up one that has no excess.
Time room_at(Engine& engine, const Channel& channel) noexcept {
  const BlockedPeer& blocked = channel.tag.blocked;
  const std::uint64_t excess = excess_of(engine, channel);
  if (excess == 0 || excess < blocked.allowance) return engine.now;
  const auto time_for = [&](double growth) {
    const std::chrono::duration<double> seconds(static_cast<double>(excess) / growth *
                                                static_cast<double>(stored_bytes(engine)) / growth);
    return std::chrono::duration_cast<Duration>(
        std::min<decltype(seconds)>(seconds, std::chrono::years(1)));
  };
  return std::min(blocked.moved_at + time_for(busy_growth),
                  std::max(blocked.moved_at, idle_since(engine)) + time_for(idle_growth));
}

std::uint64_t first_stored(const Channel& channel) noexcept {
  const Op* const message = channel.record->tag.messages.first();
  return message != nullptr ? message->id() : 0;
}

void free_sender(Engine& engine, Channel& channel) {
  BlockedPeer& blocked = channel.tag.blocked;
  std::uint64_t excess = excess_of(engine, channel);
  if (excess == 0 || excess >= blocked.allowance) blocked.allowance = excess + allowance_step;
  bool lacks_credit = false;
  for (; blocked.next < blocked.waiting.size() && excess < blocked.allowance; ++blocked.next) {
    const std::uint64_t send = blocked.waiting[blocked.next];
    const Found found = find_rts(channel, send);
    if (!found) continue;
    const std::size_t length = heading_of(engine, found).length;
    lacks_credit |= length <= channel.stream.eager_limit;
    excess += stash_cost(length);
    queue_for_stash(engine, channel, send);
  }
  if (blocked.next == blocked.waiting.size()) {
    forget_waiting(blocked);
  } else {
    engine.wake(channel, engine.now + standstill);
  }
  blocked.at_once = blocked.just_freed = true;
  blocked.first_when_freed = first_stored(channel);
  if (lacks_credit) allow_overdraft(engine, channel);
}

// Whatever counts as movement here uses up something that the peer cannot replace while it is
// blocked, so no other traffic can put the verdict off for ever.
void look_for_movement(const Engine& engine, Channel& channel) noexcept {
  BlockedPeer& blocked = channel.tag.blocked;
  const std::uint64_t oldest = blocked.waiting[blocked.next];
  const std::uint32_t held = channel.stream.receive_credit.held();
  if (oldest == blocked.oldest && held >= blocked.held) return;
  const bool only_freed = std::exchange(blocked.just_freed, false) && held >= blocked.held &&
                          first_stored(channel) == blocked.first_when_freed;
  if (!only_freed) blocked.moved_at = engine.now;
  blocked.oldest = oldest;
  blocked.held = held;
  blocked.since = engine.now;
}

}  // namespace

// A small message always waits for a look, which brings an overdraft: fetching each would cost two
// round trips.
[[gnu::noinline]] void watch_unmatched(Engine& engine, Channel& channel, const Heading& heading) {
  const std::uint64_t longest = engine.options.fetch_unmatched;
  if (longest == 0 || heading.length > longest || heading.has(wire::flag::confirm_match)) return;
  BlockedPeer& blocked = channel.tag.blocked;
  const std::size_t queued = channel.tag.stash.wanted.size();
  if (blocked.at_once && !engine.unattended && heading.length > channel.stream.eager_limit &&
      queued < short_list && excess_of(engine, channel) + (queued * longest) < blocked.allowance) {
    return queue_for_stash(engine, channel, heading.send);
  }
  if (blocked.waiting.size() >= std::max(blocked.prune_at, short_list)) prune_waiting(channel);
  blocked.waiting.push_back(heading.send);
  engine.wake(channel, engine.now + standstill);
}

void check_blocked_peer(Engine& engine, Channel& channel) {
  BlockedPeer& blocked = channel.tag.blocked;
  while (blocked.next < blocked.waiting.size() && !find_rts(channel, blocked.waiting[blocked.next]))
    ++blocked.next;
  if (blocked.next == blocked.waiting.size() || channel.tag.stash.parting)
    return forget_waiting(blocked);

  look_for_movement(engine, channel);
  const Time next_look = engine.now + between_idle_looks;
  if (!channel.tag.stash.wanted.empty()) return engine.wake(channel, next_look);
  const Duration required = engine.unattended ? unattended_standstill : standstill;
  const Time due = std::max(blocked.since + required, room_at(engine, channel));
  if (due <= engine.now) return free_sender(engine, channel);
  engine.wake(channel, std::min(due, next_look));
}

void on_overdraft(Engine& engine, Channel& channel, const wire::Overdraft& overdraft) noexcept {
  channel.stream.send_credit.allow_overdraft(overdraft.until);
  engine.schedule(channel);
}

void watch_own_credit(Engine& engine, Channel& channel) {
  if (!engine.tag.told_of_no_credit) engine.wake(channel, engine.now + first_look_at_credit);
}

// While the peer is out of reach, credit is not what is wrong.
void check_own_credit(Engine& engine, Channel& channel) {
  const Op* const oldest = channel.tag.unsent_payloads.first();
  if (oldest == nullptr || engine.tag.told_of_no_credit) return;
  CreditWatch& watch = channel.tag.credit_watch;
  if (watch.oldest != oldest->id() || !channel.wireup.reachable)
    watch = {.oldest = oldest->id(), .since = engine.read_clock()};
  if (const Time due = watch.since + long_wait_for_credit; engine.now < due)
    return engine.wake(channel, due);
  engine.tag.told_of_no_credit = true;
  engine.log.write(LogLevel::warn,
                   "{}: a send has waited {} s for eager credit, since the peer does not receive "
                   "our earlier messages. If it waits for us in turn, post receives before waiting "
                   "for sends; or, at the peer, set POLYRAIL_FETCH_UNMATCHED or raise "
                   "POLYRAIL_EAGER_CREDIT",
                   PeerName{channel.record}, long_wait_for_credit.count());
}

}  // namespace polyrail::engine
