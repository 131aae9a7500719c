#include "engine/rma/notifications.h"

#include "engine/core/completions.h"
#include "engine/stream/control.h"

namespace polyrail::engine {

// Reports are gathered, but one goes at once where the initiator may be waiting for it.
void report_taken(Engine& engine, Channel& channel) noexcept {
  RmaChannel& state = channel.rma;
  if ((engine.rma.holds_notifications && channel.leaving == Leaving::no) ||
      state.notifications_taken == 0 ||
      (state.notifications_taken < 256 &&
       state.notifications_in < wire::max_untaken_notifications)) {
    return;
  }
  const std::uint32_t taken = std::exchange(state.notifications_taken, 0);
  state.notifications_in -= taken;
  confined(engine, channel, [&] { notify(engine, channel, wire::Taken{.notifications = taken}); });
  engine.deferred |= !channel.stream.control.empty();
}

[[gnu::noinline]] void deliver_notification(Engine& engine, Channel& channel,
                                            const wire::Notification& notification) {
  RmaChannel& state = channel.rma;
  require(state.notifications_in < wire::max_untaken_notifications + wire::max_open_requests,
          "it sent more notifications than the limit");
  require(notification.bytes <= PTRDIFF_MAX, "it told of a transfer that is longer than the limit");
  ++state.notifications_in;
  Op& op = engine.ops.acquire();
  assign(op.result, {.operation = Operation::notification,
                     .tagged = notification.follows_transfer != 0,
                     .has_data = true,
                     .peer = channel.peer,
                     .tag = notification.region,
                     .data = notification.value,
                     .bytes = notification.bytes,
                     .message_bytes = notification.bytes});
  op.remote_id = channel.incarnation;
  op.notice = Notice::owed;
  op.report = Report::always;
  ++state.tally.notifications;
  if (channel.leaving == Leaving::no) {
    publish(engine, op);
  } else {
    channel.dropped = true;
    notification_taken(engine, op);
  }
}

void notification_taken(Engine& engine, Op& notification) noexcept {
  Channel* const channel = engine.peers.at(notification.result.peer.index).channel.get();
  const bool same = channel != nullptr && channel->incarnation == notification.remote_id;
  notification.notice = Notice::none;
  engine.ops.release(notification);
  if (!same) return;
  ++channel->rma.notifications_taken;
  report_taken(engine, *channel);
}

void hold_notifications(Engine& engine, bool held) noexcept {
  engine.rma.holds_notifications = held;
  for (std::uint32_t index = 0; !held && index < engine.peers.slots(); ++index) {
    if (Channel* const channel = engine.peers.at(index).channel.get())
      report_taken(engine, *channel);
  }
}

void on_taken(Engine& engine, Channel& channel, const wire::Taken& taken) {
  std::uint32_t& out = channel.rma.notifications_out;
  require(taken.notifications <= out, "it took notifications that were not sent");
  out -= static_cast<std::uint32_t>(taken.notifications);
  engine.schedule(channel);
}

}  // namespace polyrail::engine
