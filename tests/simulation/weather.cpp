#include "simulation/weather.h"

#include <array>

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

// On both sides of the times after which a link is suspect, and closed.
Duration pick_span(Network& network) {
  return network.within(network.one_of<Duration>({1ms, 30ms, 150ms, 150ms, 400ms, 1500ms}));
}

Kind pick_kind(Network& network) {
  return {.max_frame = network.one_of<std::size_t>({4352, 8192, 33'000, 64'000}),
          .max_chunk = network.one_of<std::size_t>({2048, 7936, 7936, 65'536}),
          .max_push = network.one_of<std::size_t>({0, 8192, 1 << 20}),
          .ordered = network.one_in(2),
          .max_packets = network.one_of<std::size_t>({3, 24, 200})};
}

}  // namespace

Fabric pick_fabric(Network& network) {
  Fabric fabric{.kinds = {}, .cables = {}, .pairing = network.one_in(2)};
  const std::size_t cables = network.one_of({1, 2, 2, 2, 3, 4});
  for (std::size_t cable = 0; cable < cables; ++cable) {
    if (cable == 0 || network.one_in(3)) fabric.kinds.push_back(pick_kind(network));
    fabric.cables.push_back(
        {.kind = fabric.kinds.size() - 1,
         .delay = network.one_of<Duration>({5us, 5us, 50us, 300us, 3ms}),
         .jitter = network.one_of<Duration>({0us, 30us, 300us}),
         .bytes_per_second = network.one_of<std::uint64_t>({5, 100, 100, 2000}) * 1'000'000,
         .node = network.one_of({rail::any_node, 0, 1})});
  }
  return fabric;
}

Weather::Weather(World& world, Agenda& agenda, const Log& story)
    : world_(world),
      network_(world.network),
      agenda_(agenda),
      story_(story),
      changes_left_(network_.one_of({0, 2, 8, 30, 30})),
      mishaps_left_(network_.one_of({0, 2, 6, 12})),
      mishap_odds_(network_.one_of({2, 10, 50})),
      // Rare frames would seldom be hit if the common ones were always prey too.
      prey_(network_.one_in(3) ? UINT64_MAX : network_.below(UINT64_MAX)) {
  if (network_.one_in(2)) prey_ &= network_.below(UINT64_MAX);
  network_.trap = [this](ConstBytes frame) { return trap(frame); };
}

Mishap Weather::trap(ConstBytes frame) {
  const unsigned type = frame.empty() ? 0 : std::to_integer<unsigned>(frame[0]);
  if (mishaps_left_ == 0 || network_.now() >= mishaps_until_ ||
      ((prey_ >> (type % 64)) & 1U) == 0 || !network_.one_in(mishap_odds_)) {
    return {};
  }
  --mishaps_left_;
  const Mishap mishap{.severs = network_.one_in(2),
                      .stall = network_.one_in(4) ? 0ms : pick_span(network_)};
  story_.write(LogLevel::info, "at a frame of type {}: severed {}, stalled for {} us", type,
               mishap.severs, mishap.stall / 1us);
  return mishap;
}

Fault Weather::pick_fault() { return static_cast<Fault>(1 + network_.below(5)); }

void Weather::set(Host* host, std::size_t cable, Fault fault) {
  constexpr std::array names{"whole", "severed", "silent", "unplugged", "deaf", "mute"};
  story_.write(LogLevel::info, "cable {} is {} at {}", cable,
               names.at(static_cast<std::size_t>(fault)), host != nullptr ? "one host" : "all");
  if (host != nullptr) {
    network_.set(*host, cable, fault);
  } else {
    network_.set(cable, fault);
  }
}

void Weather::schedule() {
  if (changes_left_ == 0 || !network_.one_in(3)) return;
  --changes_left_;
  agenda_.add(network_.within(network_.one_of<Duration>({100us, 2ms})), [this] {
    if (stormy_) change();
  });
}

void Weather::change() {
  const auto& nodes = world_.nodes();
  const std::size_t cable = network_.below(network_.cables());
  if (nodes.empty()) return;
  if (network_.one_in(10)) {
    network_.set_rate(cable, network_.one_of({2'000'000, 50'000'000, 1'000'000'000}));
    return;
  }
  if (network_.one_in(16)) return black_out();
  Host* const host = network_.one_in(4) ? nullptr : &nodes[network_.below(nodes.size())]->host;
  set(host, cable, pick_fault());
  if (network_.one_in(4)) return;
  agenda_.add(pick_span(network_), [=, this] {
    if (stormy_) set(host, cable, Fault::none);
  });
}

void Weather::black_out() {
  for (std::size_t cable = 0; cable < network_.cables(); ++cable) set(nullptr, cable, pick_fault());
}

void Weather::calm(bool need_first_contact) {
  if (!std::exchange(stormy_, false)) return;
  mishaps_until_ = network_.now() + 3s;
  std::size_t lifeline = network_.below(network_.cables());
  if (need_first_contact && network_.fabric.cables[lifeline].kind != 0) lifeline = 0;
  for (std::size_t cable = 0; cable < network_.cables(); ++cable) {
    if (cable == lifeline || network_.one_in(3)) set(nullptr, cable, Fault::none);
  }
}

void Weather::clear() {
  story_.write(LogLevel::info, "all cables are whole");
  stormy_ = false;
  mishaps_left_ = 0;
  network_.set_all(Fault::none);
}

}  // namespace polyrail::sim
