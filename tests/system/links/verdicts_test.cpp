// When a peer on another host counts as dead or out of reach, and what holds from then on.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "support/inspect.h"
#include "system/links/wires.h"

namespace polyrail::test {
namespace {

const Config hasty{.peer_timeout = 300ms};

void over_one_wire(const Config& near_config, const Config& far_config,
                   const std::function<void(HostSide&, const TwoHosts&)>& near,
                   const HostScript& far) {
  on_two_hosts([&](const TwoHosts& hosts) {
    lay_wires(hosts, 1);
    hosts.converse({.config = near_config, .script = [&](HostSide& side) { near(side, hosts); }},
                   {.config = far_config, .script = far});
  });
}

void filter_input(const Network& host, const std::string& rule) {
  host.nft(
      "add table inet verdicts\n"
      "add chain inet verdicts in { type filter hook input priority 0; }\n"
      "add rule inet verdicts in " +
      rule);
}

void lift_filter(const Network& host) { host.nft("delete table inet verdicts"); }

// Exposes `memory` under a known id, and keeps it so until the other side has met it twice.
void host_region(HostSide& side, Bytes memory) {
  const Region region = side.context.expose(memory, Access::write, {.id = 1});
  side.greet();
  side.meet();
  side.meet();
  side.meet_the_service_thread();
}

class LateWrite : public testing::TestWithParam<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, LateWrite, testing::Values(small, 48 * kib));

// The write has reached the far kernel, and waits there for a process that is stopped.
TEST_P(LateWrite, DoesNotLandOnceItHasFailed) {
  over_one_wire(
      hasty, patient,
      [](HostSide& side, const TwoHosts& hosts) {
        side.greet();
        const Remote remote = side.endpoint.import(side.peer, 1);
        ASSERT_EQ(side.outcome(side.endpoint.write(Buffer(1), remote, 0)), Status::ok);
        side.other->stop();
        const Buffer bytes = pattern(GetParam(), 1);
        const Request write = side.endpoint.write(bytes, remote, 0, {.notify = 7});
        EXPECT_TRUE(side.pending(write));
        cut(hosts, 0, Cut::drop_both);
        EXPECT_EQ(side.outcome(write), Status::peer_unreachable);
        mend(hosts, 0, Cut::drop_both);
        side.other->resume();
        side.meet();
        side.meet();
      },
      [](HostSide& side) {
        Buffer memory(GetParam());
        const Region region = side.context.expose(memory, Access::write, {.id = 1});
        side.greet();
        side.meet();
        std::ignore = side.endpoint.inject(side.peer, 0, {});  // sooner than a keepalive
        EXPECT_EQ(side.failure(), Status::peer_reset);
        EXPECT_TRUE(side.idle()) << "it was announced";
        EXPECT_EQ(memory, Buffer(GetParam()));
        side.meet();
      });
}

TEST_P(LateWrite, ThatHasOutlivedItsLeaseButNotFailedStillLands) {
  over_one_wire(
      patient, patient,
      [](HostSide& side, const TwoHosts& hosts) {
        side.greet();
        side.other->stop();
        const Buffer bytes = pattern(GetParam(), 1);
        const Request write = side.endpoint.write(bytes, side.endpoint.import(side.peer, 1), 0);
        EXPECT_TRUE(side.pending(write));
        cut(hosts, 0, Cut::drop_both);
        EXPECT_TRUE(side.pending(write, 1200ms));
        side.other->resume();
        mend(hosts, 0, Cut::drop_both);
        EXPECT_EQ(side.outcome(write), Status::ok);
        side.meet();
        side.meet();
      },
      [](HostSide& side) {
        Buffer memory(GetParam());
        host_region(side, memory);
        EXPECT_TRUE(holds(memory, 1));
      });
}

// One whole chunk would take longer than a lease lasts.
TEST(SlowLink, CarriesAWriteWhoseGrantsQueueBehindItsChunks) {
  static constexpr std::size_t size = mib;
  over_one_wire(
      {}, {},
      [](HostSide& side, const TwoHosts& hosts) {
        hosts.near.tc("qdisc add dev wire0 root tbf rate 6mbit burst 16kb latency 20ms");
        side.greet();
        const Buffer bytes = pattern(size, 1);
        const Remote remote = side.endpoint.import(side.peer, 1);
        EXPECT_EQ(side.outcome(side.endpoint.write(bytes, remote, 0)), Status::ok);
        EXPECT_LE(side.traffic(rail(0)).bytes_sent, 3 * size);
        side.meet();
        side.meet();
      },
      [](HostSide& side) {
        Buffer memory(size);
        host_region(side, memory);
        EXPECT_TRUE(holds(memory, 1));
      });
}

TEST(Firewall, ThatRejectsForAWhileIsNoDeath) {
  over_one_wire(
      patient, patient,
      [](HostSide& side, const TwoHosts& hosts) {
        side.greet();
        filter_input(hosts.far, "meta l4proto tcp reject");
        side.other->stop();
        reset_connections();
        const Request send = side.endpoint.send(side.peer, 1, {}, {.level = Level::matched});
        EXPECT_TRUE(side.pending(send, 800ms));
        lift_filter(hosts.far);
        side.other->resume();
        EXPECT_EQ(side.outcome(send), Status::ok);
      },
      [](HostSide& side) {
        side.greet();
        side.receive(1, 0);
      });
}

TEST(Firewall, ThatLetsOnlyOneSideDialLeavesTheTwoTalkingWhoeverPostsFirst) {
  over_one_wire(
      patient, patient,
      [](HostSide& side, const TwoHosts& hosts) {
        filter_input(hosts.far, "tcp flags & (syn | ack) == syn reject with tcp reset");
        const Request first = side.endpoint.send(side.peer, 1, {}, {.level = Level::matched});
        EXPECT_TRUE(side.pending(first, 200ms));
        side.meet();
        EXPECT_EQ(side.outcome(first), Status::ok);

        side.other->stop();
        reset_connections();
        const Request second = side.endpoint.send(side.peer, 2, {}, {.level = Level::matched});
        EXPECT_TRUE(side.pending(second, 700ms));
        side.other->resume();
        EXPECT_EQ(side.outcome(second), Status::ok);
      },
      [](HostSide& side) {
        side.meet();
        side.receive(1, 0);
        side.receive(2, 0);
      });
}

TEST(Vanished, IdlePeerIsNoticed) {
  over_one_wire(
      hasty, patient,
      [](HostSide& side, const TwoHosts& hosts) {
        side.greet();
        const Request receive = side.endpoint.receive(any_peer, 1, {});
        EXPECT_TRUE(side.pending(receive, 300ms));
        cut(hosts, 0, Cut::drop_both);
        EXPECT_EQ(side.failure(), Status::peer_unreachable);
        EXPECT_TRUE(side.pending(receive));
      },
      &Side::greet);
}

TEST(Vanished, PeerFailsThoughAnotherProgramListensOnItsPort) {
  over_one_wire(
      hasty, patient,
      [](HostSide& side, const TwoHosts& hosts) {
        side.other->kill();
        Descriptor listener;
        hosts.far.visit([&] { listener = Descriptor(socket(AF_INET, SOCK_STREAM, 0), "socket"); });
        const ConstBytes address = side.peer_address.bytes();
        sockaddr_in name{};
        name.sin_family = AF_INET;
        name.sin_port = htons(static_cast<std::uint16_t>(std::to_integer<int>(address[2]) |
                                                         (std::to_integer<int>(address[3]) << 8)));
        checked(bind(listener.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), "bind");
        checked(listen(listener.get(), 16), "listen");
        EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, {})), Status::peer_unreachable);
        EXPECT_THAT(side.endpoint.peer_info(side.peer).detail, testing::HasSubstr("not answer"));
      },
      [](HostSide&) {});
}

TEST(Stopped, PeerOnAnotherHostIsAwaitedBeforeFirstContact) {
  over_one_wire(
      hasty, patient,
      [](HostSide& side, const TwoHosts&) {
        side.other->stop();
        const Request send = side.endpoint.send(side.peer, 1, {});
        EXPECT_TRUE(side.pending(send, 1600ms));
        side.other->resume();
        EXPECT_EQ(side.outcome(send), Status::ok);
      },
      [](HostSide& side) {
        EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 1, {})), Status::ok);
      });
}

TEST(Partition, LeavesNoGapOfWhichTheSenderIsNotTold) {
  over_one_wire(
      hasty, hasty,
      [](HostSide& side, const TwoHosts& hosts) {
        side.greet();
        side.send(0, 0, {.level = Level::delivered});
        const CapturedLog log;
        cut(hosts, 0, Cut::drop_both);
        EXPECT_EQ(side.endpoint.inject(side.peer, 1, {}), Status::ok);
        const Buffer bytes(small);
        ASSERT_TRUE(side.endpoint.write(bytes, side.endpoint.import(side.peer, 1), 0));
        await("the loss", [&] { return log.lines_with("1 message is not known") == 1; });
        side.meet();
        mend(hosts, 0, Cut::drop_both);
        side.meet();
        side.meet();
        EXPECT_EQ(side.outcome(side.endpoint.flush(side.peer)), Status::peer_unreachable);
        EXPECT_EQ(side.endpoint.inject(side.peer, 2, {}), Status::peer_unreachable);
        side.send(3, 0);
      },
      [](HostSide& side) {
        side.greet();
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, {})), Status::peer_unreachable);
        side.meet();
        side.meet();
        side.endpoint.add_peer(side.peer_address);
        side.send(4, 0, {.level = Level::delivered});
        side.meet();
        side.receive(3, 0);
      });
}

}  // namespace
}  // namespace polyrail::test
