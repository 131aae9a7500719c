// Random cuts, returns and deaths under mixed traffic. SOAK_SECONDS sets how long, and SOAK_SEED
// which.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <future>
#include <list>
#include <optional>
#include <random>

#include "support/inspect.h"
#include "system/links/mix.h"
#include "system/links/wires.h"

namespace polyrail::test {
namespace {

constexpr int wire_count = 4;

unsigned from_environment(const char* name, unsigned otherwise) {
  const char* const value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<unsigned>(std::stoul(value));
}

// Cuts only wires whose link is up, and lets outages overlap, at times on all wires.
class Saboteur {
 public:
  Saboteur(Mix& mix, Side& side, const TwoHosts& hosts, unsigned seed)
      : mix_(mix), side_(side), hosts_(hosts), random_(seed) {}

  void cut_one() {
    const Cut how = every_cut.at(random_() % every_cut.size());
    const int first_choice = static_cast<int>(random_() % wire_count);
    // Too short to notice, long enough to be suspect, or long enough to be closed.
    const std::uint64_t length = random_() % 16;
    const auto time = length < 8 ? up_to(50ms) : length < 15 ? up_to(300ms) : 1300ms + up_to(400ms);

    int number = 0;
    run_until("a link to cut", [&] {
      for (int i = 0; i < wire_count; ++i) {
        number = (first_choice + i) % wire_count;
        if (!outages_.at(number) && healthy(side_, number)) return true;
      }
      return false;
    });
    mix_.during([&] { cut(hosts_, number, how); });
    outages_.at(number) = Outage{.how = how, .end = Clock::now() + time};
    const auto next = Clock::now() + up_to(200ms);
    run_until("the next cut", [&] { return Clock::now() >= next; });
  }

  void await_all_links() {
    run_until("every link to return", [&] {
      for (int i = 0; i < wire_count; ++i) {
        if (outages_.at(i) || !healthy(side_, i)) return false;
      }
      return true;
    });
  }

 private:
  struct Outage {
    Cut how;
    Clock::time_point end;
  };

  std::chrono::milliseconds up_to(std::chrono::milliseconds most) {
    return std::chrono::milliseconds(random_() % most.count());
  }

  void run_until(const char* awaited, const std::function<bool()>& condition) {
    mix_.run_until(awaited, [&] {
      for (int i = 0; i < wire_count; ++i) {
        std::optional<Outage>& outage = outages_.at(i);
        if (!outage || Clock::now() < outage->end) continue;
        mix_.during([&] { mend(hosts_, i, outage->how); });
        outage.reset();
      }
      return condition();
    });
  }

  Mix& mix_;
  Side& side_;
  const TwoHosts& hosts_;
  std::mt19937 random_;
  std::array<std::optional<Outage>, wire_count> outages_{};
};

// One peer after another, each killed in mid-traffic. A process with one thread forks them, and
// lends each its line.
class Victims {
 public:
  explicit Victims(const Network& home)
      : parent_([&](Line& line) {
          home.enter();
          serve(line);
        }) {}

  void outlive_one(const Context& context, Clock::duration lifetime) {
    Line& line = parent_.line();
    line.put(1);
    HostSide side(context, {}, line);
    Mix mix(side);
    // Before first contact, nothing could prove the death of a peer on another host.
    for (const Deadline deadline("contact"); side.links() == 0; deadline.check()) mix.run_for(1us);
    mix.run_for(lifetime);
    line.put(1);
    const std::string death = std::string("failed as ") + to_string(Status::peer_dead);
    EXPECT_THAT([&] { mix.run_for(patience); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(death)));
    line.meet();
    ++killed;
  }

  void dismiss() { parent_.line().put(0); }

  std::uint64_t killed = 0;

 private:
  static void serve(Line& line) {
    while (line.get() != 0) {
      Child victim([&](Line& to_parent) {
        HostSide side(Context(patient), {}, line);
        Mix mix(side);
        to_parent.meet();
        mix.run_for(2 * patience);
      });
      victim.line().meet();
      std::ignore = line.get();
      victim.kill();
      line.meet();
    }
  }

  Child parent_;
};

// Cuts wires under the side's traffic, while each set of victims has a thread of the same context.
// Returns how many cuts there were.
std::uint64_t run_spell(HostSide& side, const TwoHosts& hosts, std::list<Victims>& victims,
                        Clock::duration time, unsigned seed) {
  const auto end = Clock::now() + time;
  Mix mix(side);
  std::list<std::future<void>> threads;
  for (Victims& each : victims) {
    threads.push_back(std::async(std::launch::async, [&, own_seed = seed + threads.size()] {
      for (std::mt19937 random(own_seed); Clock::now() < end;) {
        each.outlive_one(side.context,
                         random() % 4 == 0 ? 1us * (random() % 2000) : 1ms * (random() % 800));
      }
    }));
  }
  Saboteur saboteur(mix, side, hosts, seed);
  std::uint64_t cuts = 0;
  for (; Clock::now() < end; ++cuts) saboteur.cut_one();
  saboteur.await_all_links();
  for (std::future<void>& thread : threads) mix.during([&] { thread.get(); });
  mix.advance();
  mix.finish();
  return cuts;
}

// What a process holds once its links are up and idle.
struct Holdings {
  explicit Holdings(Side& side) {
    await_links(side, wire_count);
    malloc_trim(0);
    descriptors = open_descriptors().size();
    memory = resident_bytes();
  }

  std::size_t descriptors = 0;
  std::size_t memory = 0;
};

void expect_flat(Side& side, const Holdings& before) {
  const Holdings after(side);
  std::printf("resident: %zu KiB, then %zu KiB\n", before.memory / kib, after.memory / kib);
  // A dial that lost to another may take a moment to go.
  await("the descriptors to be as few as before",
        [&] { return open_descriptors().size() <= before.descriptors; });
  // The allowance is for pools that reach their limits late. Sanitizers hold on to freed memory.
  if (!sanitized) {
    EXPECT_LT(after.memory, before.memory + (16 * mib));
  }
}

TEST(Soak, RandomCutsAndKillsLoseNothingAndLeakNothing) {
  // Left to adapt this, malloc keeps the freed buffers of a thread that has ended, even if trimmed.
  mallopt(M_TRIM_THRESHOLD, 1 * mib);
  const Clock::duration time = 1s * from_environment("SOAK_SECONDS", 5);
  const unsigned seed = from_environment("SOAK_SEED", 1);
  SCOPED_TRACE(testing::Message() << "SOAK_SEED=" << seed);
  const auto far = [](HostSide& side) {
    Mix::follow(side);
    const Holdings before(side);
    Mix::follow(side);
    expect_flat(side, before);
  };
  const auto body = [&](const TwoHosts& hosts) {
    lay_wires(hosts, wire_count);
    std::list<Victims> victims;
    victims.emplace_back(hosts.near);
    victims.emplace_back(hosts.far);
    const auto near = [&](HostSide& side) {
      // The first spell of traffic fills the pools, and the second must not grow them.
      std::uint64_t cuts = run_spell(side, hosts, victims, time / 5, ~seed);
      const Holdings before(side);
      cuts += run_spell(side, hosts, victims, time - (time / 5), seed);
      for (Victims& each : victims) each.dismiss();
      expect_flat(side, before);
      std::uint64_t lost = 0;
      for (const RailTraffic& each : side.endpoint.traffic()) lost += each.lost_links;
      const PeerTraffic peer = side.endpoint.statistics().peers.at(0);
      std::printf(
          "%zu cuts, %zu local and %zu remote kills; the survivor lost %zu links and moved %zu "
          "MiB\n",
          cuts, victims.front().killed, victims.back().killed, lost,
          (peer.bytes_sent + peer.bytes_received) / mib);
    };
    over_wires(hosts, wire_count, near, far);
  };
  on_two_hosts(body, (5 * patience) + time);
}

}  // namespace
}  // namespace polyrail::test
