#include "simulation/scenario.h"

#include <algorithm>

#include "engine/closing.h"
#include "engine/tag/receive.h"
#include "simulation/audit.h"
#include "simulation/check.h"
#include "simulation/errands.h"
#include "simulation/stream.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t flows_in_a_bond = 4;
// Far more than any seed needs: an engine that gets here spins.
constexpr std::uint64_t max_steps = 300'000;

std::size_t pick_node_count(Network& network) {
  if (network.one_in(60)) return network.one_of({16, 32, 64});
  return network.one_in(4) ? 3 + network.below(4) : 2;
}

}  // namespace

bool Scenario::Bond::in_touch() const {
  const auto& [one, other] = parties;
  return one.node != nullptr && other.node != nullptr && sim::in_touch(*one.node, *other.node);
}

const char* Scenario::Bond::awaited() const {
  for (const auto& flow : flows) {
    if (const char* const what = flow->awaited()) return what;
  }
  return nullptr;
}

Scenario::Scenario(std::uint64_t seed, LogLevel log, Medium medium)
    : world_(seed),
      network_(world_.network),
      log_(log),
      medium_(medium),
      story_(log),
      agenda_(network_),
      weather_(world_, agenda_, story_) {
  network_.fabric = pick_fabric(network_);
  storm_ = network_.one_of<Duration>({2ms, 20ms, 200ms, 200ms, 1s, 4s});
  meddling_ = network_.one_in(2);
  firewall_ = network_.one_in(8);
  if (medium == Medium::cables) return;
  network_.fabric = {.kinds = {network_.fabric.kinds[0]}, .cables = {network_.fabric.cables[0]}};
  network_.fabric.kinds[0].rings = true;
  firewall_ = false;
  weather_.clear();
}

Node& Scenario::add_node() {
  return world_.add_node(
      {.eager_credit = network_.one_of<std::uint64_t>({4 << 10, 1 << 20}),
       .fetch_unmatched = network_.one_of<std::uint64_t>({0, 0, 64 << 10, 1 << 30}),
       .clock_ahead = network_.within(network_.one_of<Duration>({0s, 5s, 99h})),
       .buffers_node = network_.one_of({rail::any_node, 0}),
       .log = log_});
}

void Scenario::bind(Node& one, Node& other) {
  Bond& bond = bonds_.emplace_back();
  bond.parties = {Party{.node = &one, .identity = one.identity()},
                  Party{.node = &other, .identity = other.identity()}};
  // One that cannot be dialled has to make contact, as with a directed receive, but is in no hurry.
  for (Party& own : bond.parties) {
    own.behind_firewall = own.node->host.refuses_callers;
    if (!own.behind_firewall) continue;
    const Peer peer = own.node->add(own.node == &one ? other : one);
    agenda_.add(network_.within(storm_ / 2), [&own, peer] {
      if (!own.may_post()) return;
      Message unseen;
      std::ignore = engine::peek(own.node->engine, peer, 0, {}, unseen);
      own.node->settle();
    });
  }
  const std::uint64_t chosen = 1 + network_.below((1U << flows_in_a_bond) - 1);
  for (std::size_t kind = 0; kind < flows_in_a_bond; ++kind) {
    if (((chosen >> kind) & 1U) == 0) continue;
    const Party& from = bond.parties[kind % 2];
    const Party& to = bond.parties[1 - (kind % 2)];
    const std::size_t count = 1 + network_.below(operations_);
    if (kind < 2) {
      bond.flows.push_back(std::make_unique<Stream>(network_, from, to, ++streams_, count));
    } else {
      bond.flows.push_back(std::make_unique<Errands>(network_, from, to, count));
    }
    drive(*bond.flows.back(), 4 * storm_ / (count + 4));
  }
}

// Faults and cancellations follow bursts closely, so that they meet frames on their way.
void Scenario::drive(Flow& flow, Duration pause) {
  agenda_.add(network_.one_in(3) ? 0s : network_.within(2 * pause), [=, this, &flow] {
    if (flow.post_some()) drive(flow, pause);
    weather_.schedule();
    for (auto n = meddling_ ? network_.below(4) : 0; n != 0; --n) {
      agenda_.add(network_.within(network_.one_of<Duration>({50us, 1ms, 100ms})),
                  [&flow] { flow.meddle(); });
    }
  });
}

void Scenario::step(Time limit) {
  world_.step(std::min(limit, agenda_.next()));
  story_.write(LogLevel::debug, "-- {} us", network_.now() / 1us);
  check(++steps_ < max_steps, "it spins");
  for (const auto& node : world_.nodes()) {
    for (const Completion& completion : node->completions) ++endings[completion.status];
    take_completions(*node);
    if (steps_ % 16 == 0) check_bounds(*node, network_.cables(), flows_in_a_bond * operations_);
  }
  bury_closed();
  agenda_.run_due();
}

void Scenario::await(const std::function<const char*()>& awaited, Duration limit) {
  const Time end = network_.now() + limit;
  while (const char* const what = awaited()) {
    check(network_.now() < end, "it hangs, waiting for {}", what);
    step(end);
  }
}

void Scenario::pass(Duration time) {
  const Time end = network_.now() + time;
  while (network_.now() < end) step(end);
}

void Scenario::finish_traffic() {
  await([&] { return agenda_.next() != never ? "the agenda" : nullptr; }, 60s);
  for (const Bond& bond : bonds_) await([&] { return bond.awaited(); }, 30s);
  await([&] { return closing_.empty() ? nullptr : "a close"; }, 30s);
}

// Every cable is whole. So each carries a link again, and nothing is owed any more.
void Scenario::await_rest() {
  for (const auto& node : world_.nodes()) await([&] { return leftover(*node); }, 15s);
  // Even a node that waits for nothing notices a peer that has vanished.
  const auto deserted = [&](const Node& node) -> const char* {
    const auto peers = std::ranges::count_if(
        world_.nodes(), [&](const auto& other) { return in_touch(node, *other); });
    return node.engine.channels != static_cast<std::size_t>(peers) ? "a lost peer to fail"
                                                                   : nullptr;
  };
  for (const auto& node : world_.nodes())
    await([&] { return deserted(*node); }, node->engine.options.peer_timeout + 3s);
  const auto unsettled = [&](const Node& node) -> const char* {
    if (node.total(&rail::Traffic::suspects) != 0) return "suspect links to recover";
    for (std::size_t cable = 0; cable < network_.cables(); ++cable) {
      if (node.traffic(cable).links != node.engine.channels) return "one link on each cable";
    }
    return nullptr;
  };
  // A pair that has never worked is dialled only every 8 s, and a dial may take 3 s.
  const Duration patience = network_.fabric.pairing ? 12s : 2s;
  for (const auto& node : world_.nodes()) await([&] { return unsettled(*node); }, patience);
}

void Scenario::close_all() {
  for (const auto& node : world_.nodes()) {
    check_events(*node, network_.fabric.pairing);
    engine::begin_close(node->engine);
    node->settle();
  }
  for (const auto& node : world_.nodes()) {
    await([&] { return node->engine.channels != 0 ? "the last close" : nullptr; }, 1s);
  }
  for (const auto& node : world_.nodes()) {
    engine::abandon_channels(node->engine);
    check_closed(*node);
  }
}

void Scenario::run() {
  const std::size_t count = pick_node_count(network_);
  operations_ = std::max<std::size_t>(network_.one_of({20, 100, 100, 400}) / count, 4);
  story_.write(LogLevel::info, "{} nodes, {} cables of {} kinds, pairing {}, firewall {}", count,
               network_.cables(), network_.fabric.kinds.size(), network_.fabric.pairing, firewall_);
  // A tree, with the first node as a hub.
  for (std::size_t number = 0; number < count; ++number) {
    Node& node = add_node();
    node.host.refuses_callers = firewall_ && number == 0;
    if (number != 0) bind(*world_.nodes()[network_.one_in(2) ? 0 : network_.below(number)], node);
  }
  plan_calamities();
  agenda_.add(storm_ + network_.within(network_.one_of<Duration>({1ms, 1500ms})), [this] {
    weather_.calm(newcomers_ || firewall_ || !std::ranges::all_of(bonds_, &Bond::in_touch));
  });
  finish_traffic();
  // Whatever was stuck on a cable now gets its chance to land late.
  weather_.clear();
  pass(1800ms);
  await_rest();
  renew_bonds();
  for (const Bond& bond : bonds_) {
    for (const auto& flow : bond.flows) flow->check_afterwards();
  }
  close_all();
}

}  // namespace polyrail::sim
