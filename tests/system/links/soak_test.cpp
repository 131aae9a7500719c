// Random cuts and returns under mixed traffic. SOAK_CUTS sets how many, and SOAK_SEED which.
#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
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

TEST(Soak, RandomCutsLoseNothingAndLeakNothing) {
  const unsigned cuts = from_environment("SOAK_CUTS", sanitized ? 10 : 20);
  const unsigned seed = from_environment("SOAK_SEED", 1);
  SCOPED_TRACE(testing::Message() << "SOAK_SEED=" << seed);
  // The first spell of traffic fills the pools, and the second must not grow them.
  const unsigned warm_up = cuts / 5;
  const auto near = [&](HostSide& side, const TwoHosts& hosts) {
    const auto spell = [&](unsigned count, unsigned spell_seed) {
      Mix mix(side);
      Saboteur saboteur(mix, side, hosts, spell_seed);
      for (unsigned i = 0; i < count; ++i) saboteur.cut_one();
      saboteur.await_all_links();
      mix.advance();
      mix.finish();
    };
    spell(warm_up, ~seed);
    const Holdings before(side);
    spell(cuts - warm_up, seed);
    expect_flat(side, before);
    std::uint64_t lost = 0;
    for (const RailTraffic& each : side.endpoint.traffic()) lost += each.lost_links;
    const PeerTraffic peer = side.endpoint.statistics().peers.at(0);
    std::printf("%u cuts, %zu links lost, %zu MiB moved\n", cuts, lost,
                (peer.bytes_sent + peer.bytes_received) / mib);
  };
  const auto far = [](HostSide& side) {
    Mix::follow(side);
    const Holdings before(side);
    Mix::follow(side);
    expect_flat(side, before);
  };
  over_wires(wire_count, near, far, (5 * patience) + (cuts * 1s));
}

}  // namespace
}  // namespace polyrail::test
