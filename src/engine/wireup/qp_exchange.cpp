#include "engine/wireup/qp_exchange.h"

#include <algorithm>

#include "engine/core/confine.h"
#include "engine/stream/transmit.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/connect.h"
#include "engine/wireup/recovery.h"

namespace polyrail::engine {
namespace {

constexpr Duration hesitation = std::chrono::milliseconds(500);
constexpr unsigned tries_of_introduced_lane = 3;
// Each try costs a queue pair at both ends.
constexpr Duration longest_pause = std::chrono::seconds(1);
constexpr Duration longest_pause_of_untried_lane = std::chrono::seconds(8);

bool is_ours_to_introduce(const LaneState& state) noexcept {
  return !makes_contact(state) && state.rail != nullptr;
}

bool has_introduced_link(const Channel& channel) noexcept {
  return any_link(channel, [](const LinkState& link_state) {
    return is_introduced(link_state) && is_healthy(link_state);
  });
}

// The request or reply replaces any for the same lane that has yet to leave.
void queue_qp_request(Engine& engine, Channel& channel, wire::Type type,
                      const wire::QpRequest& head, ConstBytes introduction) {
  PendingQpRequest request{.type = type,
                           .lane = head.lane,
                           .body = std::vector<std::byte>(sizeof head + introduction.size())};
  std::ranges::copy(introduction, store(request.body.data(), head));
  std::erase_if(channel.wireup.qp_requests, [&](const PendingQpRequest& old) {
    return old.type == type && old.lane == head.lane;
  });
  channel.wireup.qp_requests.push_back(std::move(request));
  engine.schedule(channel);
}

// Whatever broke the lane may have broken the other introduced links too, unnoticed so far.
LinkState* link_for_qp_exchange(const Channel& channel) noexcept {
  LinkState* best = nullptr;
  const auto rank = [](const LinkState& link_state) {
    return std::pair(link_state.suspect, is_introduced(link_state));
  };
  channel.links.for_each([&](LinkState& link_state) {
    if (link_state.stage == LinkState::Stage::up &&
        (best == nullptr || rank(link_state) < rank(*best)))
      best = &link_state;
  });
  return best;
}

}  // namespace

bool is_control(const Engine& engine, const wire::AddressInfo& peer,
                const LinkState& link_state) noexcept {
  return (engine.options.info.control_only || peer.control_only) && !is_introduced(link_state) &&
         !link_state.link->traits.lossless;
}

bool hesitates(const Engine& engine, const Channel& channel, LaneState& state) noexcept {
  if (engine.options.info.identity > channel.wireup.address.identity ||
      std::exchange(state.hesitated, true))
    return false;
  state.retry_at = engine.now + hesitation;
  return true;
}

void request_qp_if_needed(Engine& engine, LinkState& link_state) {
  const ConstBytes introduction = link_state.link->introduction;
  if (introduction.empty()) return;
  queue_qp_request(engine, *link_state.channel, wire::Type::qp_request,
                   {.epoch = link_state.wireup.epoch, .lane = link_state.lane}, introduction);
}

void send_qp_exchange(Engine& engine, Channel& channel) {
  const LinkState* const carrier = link_for_qp_exchange(channel);
  if (carrier == nullptr) return;
  std::erase_if(channel.wireup.qp_requests, [&](const PendingQpRequest& request) {
    return send_unnumbered(engine, channel, *carrier->link, request.type, 0, request.body);
  });
  channel.wireup.alert_until = engine.now + alert_time;
  if (!channel.wireup.qp_requests.empty()) engine.schedule(channel);
}

// The new link is a stranger until its hello, like any other that is accepted.
void on_qp_request(Engine& engine, Channel& channel, ConstBytes body) {
  const auto head = read_body<wire::QpRequest>(body);
  require(rail::role_of(head.lane) == rail::Role::introduced,
          "it sent an introduction for a lane that needs none");
  const LaneState& state = lane_state(channel, head.lane);
  // A peer that was kept waiting has asked again and again, and wants only the last.
  engine.wireup.strangers.for_each([&](LinkState& old) {
    if (old.wireup.requested_by == channel.incarnation && old.lane == head.lane)
      drop_stranger(engine, old, "its peer asked again");
  });
  rail::Link* const link =
      state.rail != nullptr
          ? state.rail->answer(channel.wireup.address, state.lane, body.subspan(sizeof head))
          : nullptr;
  if (link == nullptr) return queue_qp_request(engine, channel, wire::Type::qp_reply, head, {});
  admit_stranger(engine, *link);
  state_of(*link).wireup.requested_by = channel.incarnation;
  state_of(*link).lane = head.lane;
  queue_qp_request(engine, channel, wire::Type::qp_reply, head, link->introduction);
}

void on_qp_reply(Channel& channel, ConstBytes body) {
  const auto head = read_body<wire::QpRequest>(body);
  channel.links.for_each([&](const LinkState& link_state) {
    if (link_state.stage == LinkState::Stage::opening && link_state.wireup.epoch == head.epoch &&
        link_state.lane == head.lane)
      link_state.link->take_reply(body.subspan(sizeof head));
  });
}

void note_failed_introduction(Engine& engine, Channel& channel, const LinkState& link_state,
                              rail::Loss loss) {
  LaneState& state = lane_state(channel, link_state.lane);
  const Duration back_off = std::chrono::milliseconds(8U << std::min(state.failures++, 10U));
  const bool spare = !state.proven && channel.stream.primary != nullptr;
  state.retry_at =
      engine.now + std::min(back_off, spare ? longest_pause_of_untried_lane : longest_pause);
  state.unreachable = loss != rail::Loss::crowded;
  state.worn_out = state.unreachable && state.failures >= tries_of_introduced_lane;
  const auto has_hope = [](const LaneState& any) {
    return is_ours_to_introduce(any) && !any.worn_out;
  };
  if (channel.stream.primary != nullptr && !has_introduced_link(channel) &&
      std::ranges::none_of(channel.wireup.lanes, has_hope)) {
    note_detour(engine, channel, state, *channel.stream.primary);
  }
}

bool has_introduced_lanes(const Channel& channel) noexcept {
  return channel.wireup.peer_incarnation != 0 &&
         std::ranges::any_of(channel.wireup.lanes, is_ours_to_introduce);
}

bool may_reach_by_introduction(const Channel& channel) noexcept {
  return std::ranges::any_of(channel.wireup.lanes, [](const LaneState& state) {
    return is_ours_to_introduce(state) && !state.unreachable;
  });
}

bool awaits_introduction(const Channel& channel) noexcept {
  return !channel.stream.lossless && !has_introduced_link(channel) &&
         std::ranges::any_of(channel.wireup.lanes, [](const LaneState& state) {
           return is_ours_to_introduce(state) && !state.proven &&
                  state.failures < tries_of_introduced_lane;
         });
}

}  // namespace polyrail::engine
