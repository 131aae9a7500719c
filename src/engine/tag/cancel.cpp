#include "engine/tag/cancel.h"

#include "engine/bulk/push.h"
#include "engine/bulk/quiesce.h"
#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/stream/control.h"
#include "engine/tag/gpu_eager.h"
#include "engine/tag/receive.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/send.h"

namespace polyrail::engine {
namespace {

// Tries to keep the payload from the peer. Returns true if the peer can now never get all of it.
bool hold_back(const Op& send) {
  if (!send.rts || send.capacity == 0 || (has_all_left(send) && !is_pushed_whole(send)))
    return false;
  return !send.transfer || !send.transfer->claims || send.transfer->claims->withdraw();
}

// Asks the peer to drop a message that it may take at any moment. Its answer ends the send.
Status recall(Engine& engine, Op& send) noexcept {
  confined(engine, *send.channel, [&] {
    engine.ops.need_transfer(send).recalled = true;
    notify(engine, *send.channel, wire::Cancel{.send = send.id()});
    await_quiet(engine, send, Status::cancelled, quiesce_patience);
  });
  return Status::ok;
}

// The buffer of such a send is quiet already, and its answer may never come.
bool awaits_only_its_match(const Op& send) {
  return (send.flags & wire::flag::confirm_match) != 0 && (!send.rts || send.capacity == 0);
}

Status cancel_awaiting(Engine& engine, Op& send, bool force) {
  if (send.notice != Notice::none || is_recalled(send)) return Status::too_late;
  if ((send.gpu && send.gpu->offered) || (is_pushed_whole(send) && !send.transfer->claims))
    return recall(engine, send);
  const bool ends_anyway = force && engine.options.quiet_only && awaits_only_its_match(send);
  if (!ends_anyway && !hold_back(send)) {
    if (!force) return Status::too_late;
    stop_awaiting_credit(*send.channel, send);  // its completion needs the same hook
    complete_unfenced(engine, send);
    return Status::ok;
  }
  withdraw_send(engine, send, Status::cancelled);
  return Status::ok;
}

bool is_matched(const Op& receive) {
  return receive.state == State::receiving ||
         (receive.state == State::quiescing && receive.notice == Notice::none);
}

void cancel_children(Engine& engine, const Op& many) {
  if (many.children == 0) return;
  engine.ops.for_each_live([&](Op& op) {
    if (op.parent == &many && is_matched(op)) end_receive(engine, op, Status::cancelled);
  });
}

}  // namespace

void withdraw_send(Engine& engine, Op& send, Status status) noexcept {
  Channel& channel = *send.channel;
  confined(engine, channel, [&] {
    notify(engine, channel, wire::Cancel{.send = send.id()});
    auto& slot = channel.tag.withdrawn[send.id()];
    if (send.transfer) slot = std::exchange(send.transfer->claims, std::nullopt);
    end_send(engine, send, status);
  });
}

Status cancel_message(Engine& engine, Op& op, bool force) noexcept {
  switch (op.state) {
    case State::queued:
      end_send(engine, op, Status::cancelled);
      return Status::ok;
    case State::awaiting:
      return cancel_awaiting(engine, op, force);
    case State::posted:
      end_posted(engine, op, Status::cancelled);
      if (force && op.state == State::retired) cancel_children(engine, op);
      return Status::ok;
    case State::retired:
      if (force) cancel_children(engine, op);
      return force ? Status::ok : Status::too_late;
    default:
      if (!force || !is_matched(op) || fill_at_once(engine, op)) return Status::too_late;
      end_receive(engine, op, Status::cancelled);
      return Status::ok;
  }
}

}  // namespace polyrail::engine
