#include "engine/tag/restart.h"

#include "engine/core/losses.h"
#include "engine/core/naming.h"
#include "engine/stream/control.h"
#include "engine/stream/gaps.h"
#include "engine/tag/receive.h"
#include "engine/tag/send.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

// Notes a gap in our messages. The sends in the backlog would follow the gap, and so they fail.
void learn_of_drops(Engine& engine, Channel& channel) noexcept {
  channel.record->untold->close_gap();
  note_gap(channel, Status::peer_closed);
  while (!channel.tag.backlog.empty())
    end_send(engine, *channel.tag.backlog.first(), Status::peer_closed);
  engine.log.write(LogLevel::warn, "{} dropped messages of ours while it had removed us",
                   PeerName{channel.record});
  report_losses(engine, channel, Status::peer_closed);
}

}  // namespace

void close_accounts(const Channel& channel, Status ending) noexcept {
  if (!channel.wireup.was_up) return;
  Untold& untold = *channel.record->untold;
  // A dead peer never compares accounts, and a goodbye follows all that its sender has sent.
  untold.settled =
      ending == Status::peer_dead ||
      (ending == Status::peer_closed && channel.leaving == Leaving::no && !channel.dropped);
  untold.sent = {.incarnation = untold.gap == Status::ok ? channel.incarnation : 0,
                 .units = channel.stream.send_credit.spent()};
  // A stashed message took no credit, but any difference shows the gap.
  untold.kept = {
      .incarnation = channel.wireup.peer_incarnation,
      .units = channel.stream.receive_credit.kept() - (channel.tag.stash.dropped ? 1 : 0)};
}

void compare_accounts(Engine& engine, Channel& channel, const Account& peers) noexcept {
  const Account ours = std::exchange(channel.record->untold->sent, {});
  if (ours.incarnation != 0 && ours.incarnation == peers.incarnation && ours.units != peers.units)
    learn_of_drops(engine, channel);
}

// What the peer sends before it answers the restart belongs before the gap, and is dropped too.
void rejoin(Engine& engine, Channel& channel) {
  if (channel.leaving == Leaving::removed && channel.dropped) {
    queue_control(engine, channel, wire::Type::restart);
    ++channel.tag.restarts_awaited;
  }
  channel.leaving = channel.tag.restarts_awaited != 0 ? Leaving::rejoining : Leaving::no;
}

void on_restart(Engine& engine, Channel& channel) {
  require(channel.tag.restarts_owed < wire::max_unanswered,
          "it asks for answers that it does not read");
  ++channel.tag.restarts_owed;
  review_credit(channel);
  learn_of_drops(engine, channel);
  engine.schedule(channel);
}

bool answer_restarts(Engine& engine, Channel& channel) {
  for (; channel.tag.restarts_owed != 0; review_credit(channel)) {
    std::byte* const frame = begin_frame(channel, sizeof(wire::Header));
    if (frame == nullptr) return false;
    end_frame(engine, channel, {frame, sizeof(wire::Header)}, wire::Type::restarted, 0, false);
    --channel.tag.restarts_owed;
  }
  return true;
}

void on_restarted(Engine& engine, Channel& channel) {
  require(channel.tag.restarts_awaited != 0, "it answered a restart that was not sent");
  if (--channel.tag.restarts_awaited != 0 || channel.leaving != Leaving::rejoining) return;
  channel.leaving = Leaving::no;
  channel.dropped = channel.tag.stash.dropped = false;
  report_drops(engine, *channel.record);
  channel.stream.receive_credit.free_withheld();
  report_credit(engine, channel);
}

}  // namespace polyrail::engine
