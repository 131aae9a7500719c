#include "engine/calling.h"

#include <algorithm>

#include "engine/dialling.h"
#include "engine/recovery.h"
#include "engine/strangers.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

constexpr Duration hesitation = std::chrono::milliseconds(500);
constexpr unsigned tries_of_rdma_lane = 3;
// Each try costs a queue pair at both ends.
constexpr Duration longest_rdma_back_off = std::chrono::seconds(1);
constexpr Duration longest_back_off_of_untried_rdma = std::chrono::seconds(8);

bool is_rdma_lane(const LaneState& state) noexcept {
  return rail::lanes::is_rdma(state.lane.id) && state.rail != nullptr;
}

bool has_rdma_link(const Channel& channel) noexcept {
  return any_port(channel, [](const Port& port) { return is_rdma(port) && is_healthy(port); });
}

// It replaces any for the same lane that has yet to leave.
void queue_call(Engine& engine, Channel& channel, wire::Type type, const wire::Call& head,
                ConstBytes introduction) {
  PendingCall call{.type = type,
                   .lane = head.lane,
                   .body = std::vector<std::byte>(sizeof head + introduction.size())};
  std::ranges::copy(introduction, store(call.body.data(), head));
  std::erase_if(channel.calls,
                [&](const PendingCall& old) { return old.type == type && old.lane == head.lane; });
  channel.calls.push_back(std::move(call));
  engine.stir(channel);
}

// Whatever broke the lane may have broken the other RDMA links too, unnoticed so far.
Port* carrier_of_calls(const Channel& channel) noexcept {
  Port* best = nullptr;
  const auto rank = [](const Port& port) { return std::pair(port.suspect, is_rdma(port)); };
  channel.ports.for_each([&](Port& port) {
    if (port.stage == Port::Stage::up && (best == nullptr || rank(port) < rank(*best)))
      best = &port;
  });
  return best;
}

}  // namespace

bool is_control(const Engine& engine, const wire::Card& peer, const Port& port) noexcept {
  return (engine.options.card.control_only || peer.control_only) && !is_rdma(port) &&
         !port.link->traits.lossless;
}

bool hesitates(const Engine& engine, const Channel& channel, LaneState& state) noexcept {
  if (engine.options.card.identity > channel.card.identity || std::exchange(state.hesitated, true))
    return false;
  state.retry_at = engine.now + hesitation;
  return true;
}

void call_if_needed(Engine& engine, Port& port) {
  const ConstBytes introduction = port.link->introduction();
  if (introduction.empty()) return;
  queue_call(engine, *port.channel, wire::Type::call, {.epoch = port.epoch, .lane = port.lane},
             introduction);
}

void send_calls(Engine& engine, Channel& channel) {
  const Port* const carrier = carrier_of_calls(channel);
  if (carrier == nullptr) return;
  std::erase_if(channel.calls, [&](const PendingCall& call) {
    return send_unnumbered(engine, channel, *carrier->link, call.type, 0, call.body);
  });
  channel.alert_until = engine.now + alert_time;
  if (!channel.calls.empty()) engine.stir(channel);
}

// The new link is a stranger until its hello, like any other that is accepted.
void on_call(Engine& engine, Channel& channel, ConstBytes body) {
  const auto head = read_body<wire::Call>(body);
  require(rail::lanes::is_rdma(head.lane), "it called for a lane that is not one of RDMA");
  const LaneState& state = lane_state(channel, head.lane);
  // A peer that was kept waiting has called again and again, and wants only the last.
  engine.strangers.for_each([&](Port& old) {
    if (old.called_by == channel.incarnation && old.lane == head.lane)
      drop_stranger(engine, old, "its peer called again");
  });
  rail::Link* const link = state.rail != nullptr ? state.rail->answer(channel.card, state.lane,
                                                                      body.subspan(sizeof head))
                                                 : nullptr;
  if (link == nullptr) return queue_call(engine, channel, wire::Type::reply, head, {});
  admit_stranger(engine, *link);
  port_of(*link).called_by = channel.incarnation;
  port_of(*link).lane = head.lane;
  queue_call(engine, channel, wire::Type::reply, head, link->introduction());
}

void on_reply(Channel& channel, ConstBytes body) {
  const auto head = read_body<wire::Call>(body);
  channel.ports.for_each([&](const Port& port) {
    if (port.stage == Port::Stage::opening && port.epoch == head.epoch && port.lane == head.lane)
      port.link->take_reply(body.subspan(sizeof head));
  });
}

void note_failed_rdma_dial(Engine& engine, Channel& channel, const Port& port, rail::Loss loss) {
  LaneState& state = lane_state(channel, port.lane);
  const Duration back_off = std::chrono::milliseconds(8U << std::min(state.failures++, 10U));
  const bool spare = !state.proven && channel.primary != nullptr;
  state.retry_at = engine.now + std::min(back_off, spare ? longest_back_off_of_untried_rdma
                                                         : longest_rdma_back_off);
  state.unreachable = loss != rail::Loss::crowded;
  state.worn_out = state.unreachable && state.failures >= tries_of_rdma_lane;
  const auto has_hope = [](const LaneState& any) { return is_rdma_lane(any) && !any.worn_out; };
  if (channel.primary != nullptr && !has_rdma_link(channel) &&
      std::ranges::none_of(channel.lanes, has_hope)) {
    note_detour(engine, channel, state, *channel.primary);
  }
}

bool has_rdma_lanes(const Channel& channel) noexcept {
  return channel.peer_incarnation != 0 && std::ranges::any_of(channel.lanes, is_rdma_lane);
}

bool may_reach_by_rdma(const Channel& channel) noexcept {
  return std::ranges::any_of(channel.lanes, [](const LaneState& state) {
    return is_rdma_lane(state) && !state.unreachable;
  });
}

bool awaits_rdma(const Channel& channel) noexcept {
  return !channel.lossless && !has_rdma_link(channel) &&
         std::ranges::any_of(channel.lanes, [](const LaneState& state) {
           return is_rdma_lane(state) && !state.proven && state.failures < tries_of_rdma_lane;
         });
}

}  // namespace polyrail::engine
