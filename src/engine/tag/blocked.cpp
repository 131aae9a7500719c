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
// A list of ids has room for so many without being pruned or shrunk.
constexpr std::size_t short_list = 1024;

constexpr Duration first_look_at_credit = std::chrono::seconds(1);
constexpr std::chrono::seconds long_wait_for_credit{10};

void prune_waiting(Channel& channel) {
  BlockedPeer& blocked = channel.tag.blocked;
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

void free_sender(Engine& engine, Channel& channel) {
  BlockedPeer& blocked = channel.tag.blocked;
  prune_waiting(channel);
  bool lacks_credit = false;
  for (const std::uint64_t send : blocked.waiting) {
    lacks_credit |=
        heading_of(engine, find_rts(channel, send)).length <= channel.stream.eager_limit;
    queue_for_stash(engine, channel, send);
  }
  forget_waiting(blocked);
  blocked.at_once = true;
  if (lacks_credit) allow_overdraft(engine, channel);
}

}  // namespace

// A small message always waits for a look, which brings an overdraft: fetching each would cost two
// round trips.
[[gnu::noinline]] void watch_unmatched(Engine& engine, Channel& channel, const Heading& heading) {
  const std::uint64_t longest = engine.options.fetch_unmatched;
  if (longest == 0 || heading.length > longest || heading.has(wire::flag::confirm_match)) return;
  BlockedPeer& blocked = channel.tag.blocked;
  if (blocked.at_once && !engine.unattended && heading.length > channel.stream.eager_limit &&
      channel.tag.stash.wanted.size() < short_list) {
    return queue_for_stash(engine, channel, heading.send);
  }
  if (blocked.waiting.size() >= std::max(blocked.prune_at, short_list)) prune_waiting(channel);
  blocked.waiting.push_back(heading.send);
  engine.wake(channel, engine.now + standstill);
}

// Whatever counts as movement here uses up something that the peer cannot replace while it is
// blocked, so no other traffic can put the verdict off for ever.
void check_blocked_peer(Engine& engine, Channel& channel) {
  BlockedPeer& blocked = channel.tag.blocked;
  while (blocked.next < blocked.waiting.size() && !find_rts(channel, blocked.waiting[blocked.next]))
    ++blocked.next;
  if (blocked.next == blocked.waiting.size() || channel.tag.stash.parting)
    return forget_waiting(blocked);

  const std::uint64_t oldest = blocked.waiting[blocked.next];
  const std::uint32_t held = channel.stream.receive_credit.held();
  if (oldest != blocked.oldest || held < blocked.held) blocked.since = engine.now;
  blocked.oldest = oldest;
  blocked.held = held;
  const bool may_fetch = channel.tag.stash.wanted.empty();
  const Duration required = engine.unattended ? unattended_standstill : standstill;
  if (may_fetch && engine.now - blocked.since >= required) return free_sender(engine, channel);
  engine.wake(channel, may_fetch && !engine.unattended ? blocked.since + standstill
                                                       : engine.now + between_idle_looks);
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
