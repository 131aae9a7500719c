#include "engine/wireup/accept.h"

namespace polyrail::engine {

LinkState& attach_link(rail::Link& link) {
  try {
    link.attachment = std::make_unique<LinkState>();
  } catch (const std::bad_alloc&) {
    link.close();
    throw;
  }
  LinkState& link_state = state_of(link);
  link_state.link = &link;
  return link_state;
}

void admit_stranger(Engine& engine, rail::Link& link) {
  LinkState& link_state = attach_link(link);
  link_state.wireup.deadline = engine.now + stranger_deadline;
  engine.wireup.strangers.push(link_state);
  if (++engine.wireup.stranger_count > engine.options.max_strangers) {
    drop_stranger(engine, *engine.wireup.strangers.first(), "too many links await their handshake");
  }
}

void drop_stranger(Engine& engine, LinkState& link_state, std::string_view why) noexcept {
  if (link_state.stage == LinkState::Stage::closed) return;
  engine.log.write(LogLevel::debug, "dropped a connection before its handshake: {}", why);
  --engine.wireup.stranger_count;
  close_link(link_state);
}

void drop_silent_strangers(Engine& engine) noexcept {
  while (!engine.wireup.strangers.empty() &&
         engine.wireup.strangers.first()->wireup.deadline <= engine.now) {
    drop_stranger(engine, *engine.wireup.strangers.first(), "it did not prove the secret in time");
  }
}

void adopt_stranger(Engine& engine, LinkState& link_state, Channel& channel) noexcept {
  leave<Owned>(link_state);
  --engine.wireup.stranger_count;
  link_state.channel = &channel;
  link_state.stage = LinkState::Stage::welcomed;
  channel.links.push(link_state);
}

void close_link(LinkState& link_state) noexcept {
  if (link_state.stage == LinkState::Stage::up) --link_state.link->traffic->links;
  if (link_state.stage == LinkState::Stage::up && link_state.suspect)
    --link_state.link->traffic->suspects;
  link_state.stage = LinkState::Stage::closed;
  leave<Owned>(link_state);
  link_state.link->close();
}

void close_links(Channel& channel) noexcept {
  for (List<LinkState, Owned>* const list : {&channel.links, &channel.wireup.dial_backs}) {
    while (!list->empty()) close_link(*list->first());
  }
}

}  // namespace polyrail::engine
