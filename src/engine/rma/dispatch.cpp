#include "engine/rma/dispatch.h"

#include "engine/core/confine.h"
#include "engine/rma/assist.h"
#include "engine/rma/imports.h"
#include "engine/rma/notifications.h"
#include "engine/rma/request.h"
#include "engine/rma/target.h"
#include "engine/rma/write_lease.h"

namespace polyrail::engine {
namespace {

[[gnu::noinline]] void take_rare(Engine& engine, Channel& channel, wire::Type type,
                                 ConstBytes body) {
  switch (type) {
    case wire::Type::lookup:
      return on_lookup(engine, channel, read_body<wire::Lookup>(body));
    case wire::Type::found: {
      const auto found = read_body<wire::Found>(body);
      return on_found(engine, channel, found, body.subspan(sizeof found));
    }
    case wire::Type::finish:
      return on_finish(engine, channel, read_body<wire::Finish>(body));
    case wire::Type::repeat:
      return on_repeat(engine, channel, read_body<wire::Repeat>(body));
    case wire::Type::notification:
      return deliver_notification(engine, channel, read_body<wire::Notification>(body));
    case wire::Type::taken:
      return on_taken(engine, channel, read_body<wire::Taken>(body));
    case wire::Type::invitation: {
      const auto invitation = read_body<wire::Invitation>(body);
      return on_invitation(engine, channel, invitation, body.subspan(sizeof invitation));
    }
    default:
      require(false, "it sent a frame of an unknown type");
  }
}

[[gnu::always_inline]] inline void take_whole(Engine& engine, Channel& channel, wire::Type type,
                                              ConstBytes body) {
  if (type == wire::Type::ask) return on_request(engine, channel, body);
  if (type == wire::Type::answer) return on_answer(engine, channel, body);
  take_rare(engine, channel, type, body);
}

// Requests keep their order, and a finish has to find its request.
[[gnu::always_inline]] inline bool must_wait(Engine& engine, const Channel& channel,
                                             wire::Type type, ConstBytes body) {
  const RmaChannel& state = channel.rma;
  if (type == wire::Type::ask) return !state.held.empty() || !holds_lease(engine, channel);
  return type == wire::Type::finish && !state.held.empty() &&
         !state.served.contains(read_body<wire::Finish>(body).request);
}

[[gnu::noinline]] void hold_frame(Engine& engine, Channel& channel, wire::Type type,
                                  ConstBytes body) {
  RmaChannel& state = channel.rma;
  require(state.held.size() < 3 * wire::max_open_requests &&
              state.held_bytes + body.size() <= wire::max_long_body,
          "it has more requests open than the limit");
  state.held.push({.type = type, .body = {body.begin(), body.end()}});
  state.held_bytes += body.size();
  request_lease(engine, channel);
}

[[gnu::always_inline]] inline void take_or_hold(Engine& engine, Channel& channel, wire::Type type,
                                                ConstBytes body) {
  if (must_wait(engine, channel, type, body)) return hold_frame(engine, channel, type, body);
  take_whole(engine, channel, type, body);
}

[[gnu::noinline]] void add_to_long_body(Engine& engine, Channel& channel, wire::Type type,
                                        ConstBytes body) {
  std::vector<std::byte>& start = channel.rma.long_body;
  require(start.size() + body.size() <= wire::max_long_body, "it sent a frame that is too long");
  start.insert(start.end(), body.begin(), body.end());
  if (type != wire::Type::more) take_or_hold(engine, channel, type, std::exchange(start, {}));
}

}  // namespace

void take_one_sided(Engine& engine, Channel& channel, wire::Type type, ConstBytes body) {
  if (type == wire::Type::more || !channel.rma.long_body.empty())
    return add_to_long_body(engine, channel, type, body);
  take_or_hold(engine, channel, type, body);
}

void take_held_frames(Engine& engine, Channel& channel) {
  RmaChannel& state = channel.rma;
  while (!state.held.empty() && !channel.ended && holds_lease(engine, channel)) {
    const HeldFrame frame = std::move(state.held.front());
    state.held.pop();
    state.held_bytes -= frame.body.size();
    take_whole(engine, channel, frame.type, frame.body);
  }
}

}  // namespace polyrail::engine
