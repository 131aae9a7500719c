// How transfers spread over links. The wires are shaped, so that they set the pace and not the CPU.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "system/links/wires.h"

namespace polyrail::test {
namespace {

constexpr int megabits = sanitized ? 50 : 200;
constexpr std::size_t total = sanitized ? 2 * mib : 12 * mib;

// The payload that each wire has carried, either way.
std::vector<std::uint64_t> carried(const Side& side, int count) {
  std::vector<std::uint64_t> bytes;
  for (int i = 0; i < count; ++i) {
    const RailTraffic traffic = side.traffic(rail(i));
    bytes.push_back(traffic.bytes_sent + traffic.bytes_received);
  }
  return bytes;
}

// Repeats a transfer until one alone gives each of four equal links at least half its share. A
// process that loses its core can spoil one, but no link can make up for it in another.
void expect_spread(Side& side, const TwoHosts& hosts, const std::function<void()>& transfer) {
  for (int i = 0; i < 4; ++i) shape(hosts, i, megabits);
  for (int attempt = 1;; ++attempt) {
    const std::vector<std::uint64_t> before = carried(side, 4);
    transfer();
    std::vector<std::uint64_t> shares = carried(side, 4);
    std::ranges::transform(shares, before, shares.begin(), std::minus());
    if (std::ranges::min(shares) >= total / 8) return;
    ASSERT_LT(attempt, 10) << "the last shares were " << testing::PrintToString(shares);
  }
}

TEST(Striping, AMessageUsesEveryLink) {
  over_wires(
      4,
      [](Side& side, const TwoHosts& hosts) {
        expect_spread(side, hosts, [&] { send_one(side, total); });
        side.line.put(0);
      },
      receive_until_told);
}

TEST(Striping, AStreamOfEagerMessagesUsesEveryLinkAndKeepsItsOrder) {
  static constexpr std::size_t size = 8 * kib;
  static constexpr std::size_t count = total / size;
  // With credit for the whole stream, none of it turns into chunks.
  const Config config{.peer_timeout = 1h, .eager_credit = 64 * mib};
  const auto receive = [](Side& side) {
    answer(side);
    while (side.line.get() != 0) {
      Buffer buffer(size);
      for (std::size_t i = 0; i < count; ++i) {
        ASSERT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, buffer)), Status::ok);
        ASSERT_TRUE(holds(buffer, i)) << "message " << i;
      }
      side.meet();
    }
  };
  on_two_hosts([&](const TwoHosts& hosts) {
    lay_wires(hosts, 4);
    const auto send = [&](Side& side) {
      std::vector<Buffer> buffers;
      for (std::size_t i = 0; i < count; ++i) buffers.push_back(pattern(size, i));
      dial(side);
      await_links(side, 4);
      expect_spread(side, hosts, [&] {
        side.line.put(1);
        for (const Buffer& buffer : buffers) ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer));
        for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(side.next().status, Status::ok);
        side.meet();
      });
      side.line.put(0);
    };
    hosts.converse({.config = config, .script = send}, {.config = config, .script = receive});
  });
}

// The far host exposes pattern 1, and expects to end up with the pattern `last`.
void one_sided(std::uint64_t last, const std::function<void(Side&, Remote)>& transfer) {
  over_wires(
      4,
      [&](Side& side, const TwoHosts& hosts) {
        const Remote remote = side.endpoint.import(side.peer, side.line.get_bytes());
        expect_spread(side, hosts, [&] { transfer(side, remote); });
        side.meet();
      },
      [&](HostSide& side) {
        Buffer memory = pattern(total, 1);
        Region region = side.context.expose(memory, Access::read_write);
        side.line.put_bytes(region.key());
        side.meet();
        ASSERT_EQ(region.revoke(patience), Status::ok);
        EXPECT_TRUE(holds(memory, last));
      });
}

constexpr PageLayout layout{.page_bytes = 4 * kib};

std::vector<std::uint32_t> pages_backwards() {
  std::vector<std::uint32_t> pages(total / layout.page_bytes);
  std::iota(pages.rbegin(), pages.rend(), 0);
  return pages;
}

TEST(Striping, AWriteUsesEveryLink) {
  one_sided(2, [](Side& side, Remote remote) {
    const Buffer buffer = pattern(total, 2);
    EXPECT_EQ(side.outcome(side.endpoint.write(buffer, remote, 0)), Status::ok);
  });
}

TEST(Striping, AReadUsesEveryLink) {
  one_sided(1, [](Side& side, Remote remote) {
    Buffer buffer(total);
    EXPECT_EQ(side.outcome(side.endpoint.read(buffer, remote, 0)), Status::ok);
    EXPECT_TRUE(holds(buffer, 1));
  });
}

TEST(Striping, AWriteOfPagesUsesEveryLink) {
  one_sided(2, [](Side& side, Remote remote) {
    const Buffer buffer = pattern(total, 2);
    const std::vector<std::uint32_t> pages = pages_backwards();
    EXPECT_EQ(side.outcome(side.endpoint.write_pages(buffer, pages, remote, pages, layout)),
              Status::ok);
  });
}

TEST(Striping, AReadOfPagesUsesEveryLink) {
  one_sided(1, [](Side& side, Remote remote) {
    Buffer buffer(total);
    const std::vector<std::uint32_t> pages = pages_backwards();
    EXPECT_EQ(side.outcome(side.endpoint.read_pages(buffer, pages, remote, pages, layout)),
              Status::ok);
    EXPECT_TRUE(holds(buffer, 1));
  });
}

std::uint64_t measured_rate(const Side& side, int number) {
  const Statistics statistics = side.endpoint.statistics();
  for (const LinkInfo& link : statistics.peers.at(0).links) {
    if (link.rail == rail(number)) return link.bytes_per_second;
  }
  return 0;
}

TEST(Striping, TheFasterLinkCarriesMoreAlsoAfterTheTwoSwapSpeeds) {
  over_wires(
      2,
      [](Side& side, const TwoHosts& hosts) {
        for (const int fast : {0, 1}) {
          const int slow = 1 - fast;
          shape(hosts, fast, 2 * megabits);
          shape(hosts, slow, megabits / 3);
          send_one(side, total);  // to measure
          const std::vector<std::uint64_t> before = carried(side, 2);
          send_one(side, total);
          const std::vector<std::uint64_t> after = carried(side, 2);
          EXPECT_GT(after[fast] - before[fast], 2 * (after[slow] - before[slow]));
          EXPECT_GT(after[slow] - before[slow], total / 50) << "though the slower one can help";
          EXPECT_GT(measured_rate(side, fast), measured_rate(side, slow));
          EXPECT_GT(measured_rate(side, slow), 0U);
        }
        side.line.put(0);
      },
      receive_until_told);
}

}  // namespace
}  // namespace polyrail::test
