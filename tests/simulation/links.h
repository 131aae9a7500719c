// Two nodes on cables of a test's choice, and the streams between them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "simulation/world.h"

namespace polyrail::sim {

using namespace std::chrono_literals;  // NOLINT(*-using-namespace, *-global-names-in-headers)

inline constexpr std::uint64_t gigabit = 125'000'000;  // bytes a second
inline constexpr std::size_t large = 4 << 20;
inline constexpr Kind like_tcp{.max_frame = 33'000,
                               .max_chunk = 256 << 10,
                               .max_push = 256 << 10,
                               .ordered = true,
                               .max_packets = 4096};

inline Cable cable(std::uint64_t bytes_per_second, Duration delay = 50us,
                   int node = rail::any_node) {
  return {.delay = delay, .jitter = 10us, .bytes_per_second = bytes_per_second, .node = node};
}

// Messages from `a` to `b`.
class Links : public testing::Test {
 protected:
  void connect(std::vector<Cable> cables, const Kind& kind = like_tcp) {
    network.fabric = {.kinds = {kind}, .cables = std::move(cables), .pairing = pairing};
    a = &world.add_node();
    b = &world.add_node({.eager_credit = 8 << 20});
    to = a->add(*b);
    ASSERT_TRUE(b->receive(any_peer, 0, {}));
    ASSERT_TRUE(a->send(to, 0, Bytes()));
    world.run_for(100ms);
    a->completions.clear();
    b->completions.clear();
  }

  void post(std::size_t size) {
    out.resize(std::max(out.size(), size));
    in.resize(out.size());
    EXPECT_TRUE(b->receive(any_peer, 0, Bytes(in).first(size)));
    EXPECT_TRUE(a->send(to, 0, Bytes(out).first(size)));
    ++open;
  }

  void take() {
    for (Node* const node : {a, b}) {
      for (; !node->completions.empty(); node->completions.pop_front()) {
        EXPECT_EQ(node->completions.front().status, Status::ok);
        if (node == a) continue;
        --open;
        longest_gap = std::max(longest_gap, network.now() - std::exchange(last_at, network.now()));
        delivered += node->completions.front().bytes;
      }
    }
  }

  // Keeps `window` messages under way. Gives the bytes a second of those that end meanwhile.
  double stream(Duration time, std::size_t size = 1 << 20, std::size_t window = 16) {
    const std::uint64_t before = delivered;
    last_at = network.now();
    longest_gap = {};
    const auto top_up = [&] {
      take();
      while (open < window) post(size);
      return false;
    };
    world.run_until(top_up, time);
    return static_cast<double>(delivered - before) / std::chrono::duration<double>(time).count();
  }

  // How long it takes until all that is posted has arrived.
  Duration drain() {
    const Time start = network.now();
    const auto drained = [&] {
      take();
      return open == 0;
    };
    EXPECT_TRUE(world.run_until(drained));
    return network.now() - start;
  }

  [[nodiscard]] std::vector<EventKind> events_on(const std::string& rail) const {
    std::vector<EventKind> kinds;
    for (const Event& event : a->events) {
      if (event.rail == rail) kinds.push_back(event.kind);
    }
    return kinds;
  }

  std::vector<std::byte> out = std::vector<std::byte>(large);
  std::vector<std::byte> in = std::vector<std::byte>(large);
  World world{1};
  Network& network = world.network;
  bool pairing = false;
  Node* a = nullptr;
  Node* b = nullptr;
  Peer to;
  std::size_t open = 0;
  std::uint64_t delivered = 0;
  Time last_at{};
  Duration longest_gap{};
};

}  // namespace polyrail::sim
