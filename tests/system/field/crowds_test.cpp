// Many callers, many clients and many busy processes.
#include <malloc.h>

#include <list>

#include "support/inspect.h"
#include "support/sandbox.h"
#include "system/field/field.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Crowds, each_rail);

// The server is stopped while they call, so that it finds the real peer in the midst of them.
TEST_P(Crowds, AThousandSilentCallersAndAScanKeepNoPeerFromItsRail) {
  for (const rlim_t descriptors : {64, 1024}) {
    on_path([&] {
      Child server = spawn(config, [&](Side& side) {
        set_limit(RLIMIT_NOFILE, descriptors);
        // Another endpoint, since the limit counts when one is made.
        Endpoint endpoint{Context(config)};
        const CapturedLog log;
        side.line.put_bytes(endpoint.address().bytes());
        Buffer buffer(large);
        EXPECT_EQ(endpoint.wait(endpoint.receive(any_peer, 1, buffer), patience).status,
                  Status::ok);
        EXPECT_TRUE(holds(buffer, 1));
        side.meet();
        EXPECT_EQ(log.text(), "");
      });
      set_limit(RLIMIT_NOFILE, 2048);
      Side side(config, server.line());
      const Address address = Address::from_bytes(side.line.get_bytes());
      side.peer = side.endpoint.add_peer(address);
      std::vector<Descriptor> silent;
      const auto flood = [&] {
        for (int i = 0; i < 500; ++i) silent.push_back(call(GetParam(), address));
        const linger reset{.l_onoff = 1, .l_linger = 0};
        for (int i = 0; i < 50; ++i) {
          setsockopt(call(GetParam(), address).get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        }
      };
      server.stop();
      flood();
      const Buffer buffer = pattern(large, 1);
      const Request request = side.endpoint.send(side.peer, 1, buffer);
      EXPECT_TRUE(side.pending(request));
      flood();
      server.resume();
      EXPECT_EQ(side.outcome(request), Status::ok);
      expect_only(side, rail());
      for (std::size_t i = 0; i < silent.size() - (descriptors / 4); ++i) {
        ASSERT_TRUE(readable(silent[i].get(), patience)) << "caller " << i << " was kept";
      }
      side.meet();
      side.line.hang_up();
    });
  }
}

struct Holdings {
  std::size_t descriptors = open_descriptors().size();
  std::size_t mappings = shared_mappings().size();
  std::size_t heap = mallinfo2().uordblks + mallinfo2().hblkhd;  // 0 under a sanitizer
};

// Each writes to the server's region and is answered. The last one exits without closing.
void visit(const Config& config, const Address& server, const Buffer& key, int clients) {
  const Context context(config);
  const Buffer buffer = pattern(small, 1);
  for (int i = 1; i <= clients; ++i) {
    Endpoint client(context);
    const Peer peer = client.add_peer(server);
    const Request write = client.write(buffer, client.import(peer, key), 0);
    ASSERT_EQ(client.wait(write, patience).status, Status::ok);
    ASSERT_EQ(client.wait(client.send(peer, 1, {}), patience).status, Status::ok);
    ASSERT_EQ(client.wait(client.receive(peer, 2, {}), patience).status, Status::ok);
    if (i == clients) exit_now();
  }
}

// Half of them on each rail.
TEST_P(Crowds, TenThousandShortLivedClientsLeaveMemoryAndDescriptorsFlat) {
  constexpr int clients_each = 100;
  constexpr int processes = sanitized ? 4 : 50;
  // By then the endpoint remembers as many departed peers and events as it ever will.
  constexpr int warm_up = processes / 4;
  config.log = LogLevel::error;  // or each one that exits gets a warning
  config.spin = 0us;             // the two may have to share a core with other tests
  on_path([&] {
    Child launcher([&](Line& line) {
      const Address server = Address::from_bytes(line.get_bytes());
      const Buffer key = line.get_bytes();
      for (int i = 0; i < processes; ++i) {
        Child([&](Line&) { visit(config, server, key, clients_each); }).join();
        if (i + 1 == warm_up) line.meet();
      }
    });
    const Context context(config);
    Endpoint server(context);
    const Memory memory = context.allocate(small);
    const Region region = context.expose(memory.bytes(), Access::write);
    const Holdings idle;
    launcher.line().put_bytes(server.address().bytes());
    launcher.line().put_bytes(region.key());
    const auto serve = [&](int clients) {
      for (int i = 0; i < clients; ++i) {
        const Completion asked = server.wait(server.receive(any_peer, 1, {}), patience);
        if (asked.status != Status::ok) throw Error(asked.status, "a client did not come");
        EXPECT_EQ(server.inject(asked.peer, 2, {}), Status::ok);
      }
      await("the clients' descriptors and mappings to go", [&] {
        const Holdings now;
        return now.descriptors == idle.descriptors && now.mappings == idle.mappings;
      });
    };
    serve(warm_up * clients_each);
    const Holdings warm;
    launcher.line().meet();
    serve((processes - warm_up) * clients_each);
    // Less than the smallest allocation for each client.
    EXPECT_LT(Holdings().heap, warm.heap + (96 * kib));
  });
}

// A wait that only spun would use up its whole turn on the core, a millisecond or more, in each
// round. The measure is processor time, which other load does not add to.
TEST_P(Crowds, AWaiterThatMayNotSleepStillYieldsItsCore) {
  static constexpr int rounds = 100;
  config.spin = 1h;
  const auto play = [](bool serves) {
    return [=](Side& side) {
      side.greet();
      const auto before = processor_time();
      for (int i = 0; i < rounds; ++i) {
        if (serves) side.send(1, 0);
        side.receive(1, 0);
        if (!serves) side.send(1, 0);
      }
      EXPECT_LT((processor_time() - before) / rounds, sanitized ? 5ms : 600us);
    };
  };
  on_path([&] {
    keep_to_one_core();
    converse(config, play(true), play(false));
  });
}

// Each computes for longer than the peer timeout, on a core that all the others want.
TEST_P(Crowds, BusyProcessesOnOneCoreDeclareNobodyDead) {
  constexpr std::size_t ranks = sanitized ? 4 : 12;
  config.peer_timeout = 200ms;
  const auto rank = [&](Line& line) {
    Endpoint endpoint{Context(config)};
    line.put_bytes(endpoint.address().bytes());
    std::vector<Peer> peers;
    while (peers.size() < ranks) {
      peers.push_back(endpoint.add_peer(Address::from_bytes(line.get_bytes())));
    }
    const Buffer out = pattern(100 * kib, 1);
    for (int round = 0; round < 2; ++round) {
      std::vector<Buffer> in(ranks, Buffer(out.size()));
      std::vector<Request> requests;
      for (std::size_t i = 0; i < ranks; ++i) {
        requests.push_back(endpoint.receive(peers[i], 1, in[i]));
        requests.push_back(endpoint.send(peers[i], 1, out));
      }
      spin_for(300ms);
      for (const Request request : requests) {
        EXPECT_EQ(endpoint.wait(request, patience).status, Status::ok);
      }
      for (const Buffer& buffer : in) EXPECT_TRUE(holds(buffer, 1));
    }
    line.meet();
    line.hang_up();
  };
  on_path([&] {
    keep_to_one_core();
    std::list<Child> children;
    std::vector<Buffer> addresses;
    while (children.size() < ranks) {
      addresses.push_back(children.emplace_back(rank).line().get_bytes());
    }
    for (Child& child : children) {
      for (const Buffer& address : addresses) child.line().put_bytes(address);
    }
    for (Child& child : children) child.line().meet();
    for (Child& child : children) child.line().hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
