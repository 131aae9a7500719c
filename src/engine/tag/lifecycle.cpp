#include "engine/tag/lifecycle.h"

#include "engine/stream/control.h"
#include "engine/tag/receive.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/send.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {

void open_messages(Channel& channel) noexcept {
  channel.tag.inherited = channel.record->tag.stored;
}

void inherit_rts(Channel& channel, std::uint32_t count) noexcept {
  channel.tag.unanswered = channel.tag.stale_rts = count;
}

void say_parting(Engine& engine, Channel& channel) {
  if (channel.tag.unanswered == 0 || channel.tag.said_parting) return;
  queue_control(engine, channel, wire::Type::parting);
  channel.tag.said_parting = true;
}

void stop_awaiting_matches(Engine& engine, Channel& channel) noexcept {
  while (Op* const send = channel.tag.awaiting.pop()) complete(engine, *send, Status::cancelled);
}

std::uint64_t end_sends(Engine& engine, Channel& channel, Status status) noexcept {
  std::uint64_t count = 0;
  for (List<Op, Owned>* const list : {&channel.tag.awaiting, &channel.tag.backlog}) {
    for (; !list->empty(); ++count) end_send(engine, *list->first(), status);
  }
  return count;
}

void end_receives(Engine& engine, Channel& channel, Status status) noexcept {
  while (Op* const receive = channel.tag.receiving.pop()) {
    receive->channel = nullptr;
    if (receive->state == State::receiving) end_receive(engine, *receive, status);
  }
  while (!channel.tag.posted.empty()) end_posted(engine, *channel.tag.posted.first(), status);
  orphan_messages(channel, status);
}

}  // namespace polyrail::engine
