// The parts of the RDMA rails that touch no device.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "rail/efa/address_table.h"
#include "rail/rdma/outbox.h"
#include "rail/rdma/pairing.h"
#include "rail/verbs/ring_space.h"

namespace polyrail::rail {
namespace {

using testing::ElementsAre;
using verbs::RingSpace;
using wire::Fabric;

TEST(RingSpace, AWriteThatDoesNotFitTheTailSkipsItAndHoldsThatUntilItsRelease) {
  RingSpace ring(128);
  const auto first = ring.take(50).value();
  const auto second = ring.take(41).value();
  EXPECT_EQ(second.offset, 56U);
  EXPECT_FALSE(ring.take(32));
  ring.release(first.ticket);
  const auto third = ring.take(32).value();
  EXPECT_EQ(third.offset, 0U);
  ring.release(second.ticket);
  EXPECT_EQ(ring.used(), 24U + 32U);
  ring.release(third.ticket);
  EXPECT_EQ(ring.used(), 0U);
  EXPECT_FALSE(ring.take(129));
  EXPECT_TRUE(ring.take(128));
}

TEST(RingSpace, StretchesAreAlignedContiguousAndApartInAnyOrderOfRelease) {
  struct Held {
    std::size_t end;
    std::uint32_t ticket;
  };
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::size_t size = 64 * (1 + (random() % 32));
    RingSpace ring(size);
    std::map<std::size_t, Held> held;
    for (int step = 0; step < 500; ++step) {
      const std::size_t length = 1 + (random() % (size / (1 + (seed % 8))));
      const std::size_t room = size - ring.used();
      const auto stretch = random() % 3 != 0 ? ring.take(length) : std::nullopt;
      if (stretch) {
        const auto next = held.lower_bound(stretch->offset);
        ASSERT_EQ(stretch->offset % 8, 0U);
        ASSERT_LE(stretch->offset + length, next != held.end() ? next->first : size);
        ASSERT_TRUE(next == held.begin() || std::prev(next)->second.end <= stretch->offset);
        ASSERT_LT(room - (size - ring.used()), 2 * (length + 7));
        held[stretch->offset] = {stretch->offset + length, stretch->ticket};
      } else if (!held.empty()) {
        const auto any = std::next(held.begin(), static_cast<long>(random() % held.size()));
        ring.release(held.extract(any).mapped().ticket);
      }
      ASSERT_EQ(ring.used() == 0, held.empty());
    }
  }
}

TEST(RdmaOutbox, CutsAChunkAndWhatFollowsItWhateverBecomesOfTheChunksBuffer) {
  using wire::packet::Kind;
  std::vector<std::byte> payload(100, std::byte{7});
  rdma::Outbox outbox;
  outbox.add_chunk({.receive = 1}, std::array{Bytes(payload).first(30), Bytes(payload).last(70)},
                   5);
  std::fill_n(outbox.reserve(60), 60, std::byte{9});
  outbox.commit(Kind::frame, 60);
  std::vector<std::tuple<Kind, std::uint32_t, std::size_t>> heads;
  std::vector<std::byte> bodies;
  while (!outbox.empty()) {
    std::array<std::byte, 50> room{};
    wire::packet::Head head;
    const std::size_t length = outbox.cut(room, head);
    heads.emplace_back(head.kind, head.length, length);
    bodies.insert(bodies.end(), room.begin(), room.begin() + length);
    outbox.withdraw(5);
    std::ranges::fill(payload, std::byte{0});
  }
  using testing::FieldsAre;
  EXPECT_THAT(heads, ElementsAre(FieldsAre(Kind::chunk, 116, 50), FieldsAre(Kind::rest, 0, 50),
                                 FieldsAre(Kind::rest, 0, 16), FieldsAre(Kind::frame, 60, 50),
                                 FieldsAre(Kind::rest, 0, 10)));
  EXPECT_EQ(std::count(bodies.begin() + 16, bodies.begin() + 116, std::byte{7}), 100);
  EXPECT_EQ(std::count(bodies.begin() + 116, bodies.end(), std::byte{9}), 60);
}

wire::RdmaPort roce(std::uint8_t subnet, std::uint8_t host) {
  wire::RdmaPort port{.fabric = Fabric::roce, .prefix = 120};
  port.gid[10] = port.gid[11] = std::byte{0xff};
  port.gid[14] = std::byte{subnet};
  port.gid[15] = std::byte{host};
  return port;
}

wire::RdmaPort of_fabric(Fabric fabric) { return {.fabric = fabric, .prefix = 64}; }

using Ports = std::vector<wire::RdmaPort>;
using rdma::pair_ports;
using rdma::PortPair;

TEST(PortPairing, FollowsSubnetsBeforeOrder) {
  EXPECT_THAT(pair_ports(Ports{roce(1, 1), roce(2, 1)}, Ports{roce(2, 2), roce(1, 2)}),
              ElementsAre(PortPair{0, 1}, PortPair{1, 0}));
}

TEST(PortPairing, UsesEveryPortOfTheSideWithMore) {
  EXPECT_THAT(pair_ports(Ports{roce(1, 1), roce(1, 2)}, Ports{roce(1, 3), roce(1, 4), roce(1, 5)}),
              ElementsAre(PortPair{0, 0}, PortPair{1, 1}, PortPair{0, 2}));
}

TEST(PortPairing, LeavesTheRestToARouterInOrder) {
  EXPECT_THAT(pair_ports(Ports{roce(1, 1), roce(2, 1), roce(3, 1)},
                         Ports{roce(4, 2), roce(5, 2), roce(1, 2)}),
              ElementsAre(PortPair{0, 2}, PortPair{1, 0}, PortPair{2, 1}));
}

TEST(PortPairing, NeverJoinsTwoFabricsNorUsesOneThatItDoesNotKnow) {
  const Ports one{of_fabric(Fabric::efa), of_fabric(Fabric{9}), of_fabric(Fabric::infiniband)};
  const Ports other{of_fabric(Fabric{9}), of_fabric(Fabric::infiniband), roce(1, 1)};
  EXPECT_THAT(pair_ports(one, other), ElementsAre(PortPair{2, 1}));
}

TEST(EfaAddressTable, TellsAReusedQueuePairFromItsEarlierOwner) {
  efa::AddressTable<int> table;
  int dead = 0;
  int live = 0;
  constexpr efa::Sender sender{.handle = 3, .queue = 4};
  ASSERT_TRUE(table.add(sender, 100, dead));
  ASSERT_TRUE(table.add(sender, 200, live));
  EXPECT_FALSE(table.add({.handle = 5, .queue = 6}, 200, dead));
  table.remove(200, dead);
  EXPECT_EQ(table.find(sender, 200), &live);
  EXPECT_EQ(table.find(sender, 100), &dead);
  table.remove(100, dead);
  EXPECT_EQ(table.find(sender, 100), nullptr);
  EXPECT_EQ(table.find({.queue = 4}, 200), &live) << "before the device knows the handle";
  EXPECT_EQ(table.find({.handle = 3, .queue = 5}, 200), nullptr);
}

TEST(EfaAddressTable, GrowsPastItsFirstCapacity) {
  efa::AddressTable<int> table;
  std::vector<int> links(3 * efa::AddressTable<int>::first_capacity);
  const auto sender_of = [](std::size_t i) {
    return efa::Sender{static_cast<std::uint16_t>(i / 8), static_cast<std::uint16_t>(i % 8)};
  };
  for (std::size_t i = 0; i < links.size(); ++i) ASSERT_TRUE(table.add(sender_of(i), i, links[i]));
  for (std::size_t i = 0; i < links.size(); ++i) ASSERT_EQ(table.find(sender_of(i), i), &links[i]);
}

}  // namespace
}  // namespace polyrail::rail
