// A peer that dies, cannot be reached, or stops and so fills every queue; and a lack of
// descriptors.
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <functional>

#include "libfabric/rig.h"
#include "support/process.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(OtherProcess);

constexpr std::uint64_t key = 77;

void introduce(Node& node, const Line& line) {
  line.put_bytes(node.name());
  node.peer = node.insert(line.get_bytes());
  Buffer nothing;
  node.post(fi_tinject, nullptr, 0, node.peer, 99);
  node.receive(nothing, 99);
  node.done(context(99), received_tagged);
  line.meet();
}

// A peer that exposes a word, and then runs `script`.
Child spawn_peer(const std::function<void(Node&, Line&)>& script = {}) {
  return Child([&](Line& line) {
    Node node;
    Buffer memory(8);
    const auto region = node.expose(memory, key);
    introduce(node, line);
    if (script) script(node, line);
    line.hang_up();
  });
}

TEST_P(OtherProcess, ARankOfAJobLetsASendEndThatItHasNoReceiveFor) {
  setenv("PMI_RANK", "1", 1);
  Child child = spawn_peer();
  unsetenv("PMI_RANK");
  Node node;
  introduce(node, child.line());
  const Buffer out = pattern(60'000, 1);
  node.send(out, 1);
  node.done(context(1), sent_tagged);
  child.line().hang_up();
}

TEST_P(OtherProcess, ARankOfAJobReportsADeathOnlyOnceItsLauncherCanHaveSeenIt) {
  // A process waits only once, so the rank is a fresh one.
  Child rank([](Line&) {
    setenv("PMI_RANK", "0", 1);
    Child victim = spawn_peer();
    Buffer in(8);
    Node node;
    introduce(node, victim.line());
    node.receive(in, 1);
    const auto start = std::chrono::steady_clock::now();
    victim.kill();
    node.failed(context(1), FI_ECONNRESET);
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::seconds(1));
  });
}

TEST_P(OtherProcess, ItsDeathFailsWhatWaitsForItAndNothingElse) {
  Child child = spawn_peer();
  const Buffer out = pattern(bulk, 1);
  Buffer in(8);
  Node node({.wait = FI_WAIT_UNSPEC, .counted = FI_SEND | FI_RECV});
  introduce(node, child.line());
  node.send(out, 1);
  node.receive(in, 2);
  node.post(fi_trecv, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 3, 0, context(3));
  child.kill();

  fi_cq_tagged_entry unused{};
  EXPECT_EQ(fi_cq_sread(node.queue.get(), &unused, 1, nullptr, patience_ms), -FI_EAVAIL);
  const Entry entry = node.failed(context(1), FI_ECONNRESET);
  EXPECT_EQ(entry.flags, sent_tagged);
  EXPECT_THAT(fi_cq_strerror(node.queue.get(), entry.prov_errno, nullptr, nullptr, 0),
              testing::HasSubstr("dead"));
  EXPECT_EQ(node.failed(context(2), FI_ECONNRESET).flags, received_tagged);
  EXPECT_EQ(fi_cntr_readerr(node.counter.get()), 2U);

  // A later operation fails at once or by an entry, and is never told to try again.
  const auto error_of = [&](ssize_t result) { return result == 0 ? node.next().err : -result; };
  EXPECT_EQ(error_of(fi_tinject(node.ep(), nullptr, 0, node.peer, 4)), FI_ECONNRESET);
  EXPECT_EQ(error_of(fi_read(node.ep(), in.data(), 8, nullptr, node.peer, 0, key, nullptr)),
            FI_ECONNRESET);

  Node survivor;
  survivor.post(fi_tinject, nullptr, 0, survivor.insert(node.name()), 3);
  node.done(context(3), received_tagged);
}

TEST_P(OtherProcess, WhileItIsStoppedNothingCountsAsDelivered) {
  Child child = spawn_peer();
  const Buffer out = pattern(8, 2);
  Node node;
  introduce(node, child.line());
  child.stop();
  node.send(out, 1, FI_INJECT_COMPLETE);
  node.send(out, 2, FI_DELIVERY_COMPLETE);
  node.send(out, 3, FI_DELIVERY_COMPLETE | FI_INJECT);
  node.send(out, 4, FI_TRANSMIT_COMPLETE);
  node.done(context(1), sent_tagged);
  EXPECT_TRUE(node.idle());
  child.resume();
  for (const int number : {2, 3, 4}) node.done(context(number), sent_tagged);
  child.line().hang_up();
}

TEST_P(OtherProcess, ACancelledWriteEndsOnceItCanNoLongerLandAndIsNoSuccess) {
  constexpr std::size_t size = 32 * mib;  // more than a ring or two socket buffers hold
  const auto [at_origin, at_target] = Line::make_pair();
  Child target([&](Line&) {
    Node node;
    Buffer memory(size);
    const auto region = node.expose(memory, key);
    introduce(node, at_target);
    at_target.meet();
    std::raise(SIGSTOP);
    EXPECT_TRUE(node.idle());  // it agrees to the write, and is stopped before the bytes come
    std::raise(SIGSTOP);
    at_target.meet();
  });
  Child origin([&](Line& line) {
    setenv("POLYRAIL_SHM_COPY", "bounce", 1);  // a direct copy would need nothing of the target
    const Buffer out(size);
    Node node;
    introduce(node, at_origin);
    node.post(fi_write, out.data(), 8, nullptr, node.peer, 0, key, context(1));
    node.done(context(1), FI_RMA | FI_WRITE);
    at_origin.meet();
    line.meet();
    node.post(fi_write, out.data(), size, nullptr, node.peer, 0, key, context(2));
    EXPECT_TRUE(node.idle());
    std::raise(SIGSTOP);
    EXPECT_TRUE(node.idle());
    must(fi_cancel(&node.ep()->fid, context(2)));
    std::this_thread::sleep_for(120ms);  // the library waits 100 ms for a fence
    EXPECT_TRUE(node.idle());
    line.meet();
    node.failed(context(2), FI_ECANCELED);
    at_origin.meet();
  });
  target.await_stop();
  origin.line().meet();
  origin.await_stop();
  target.resume();
  target.await_stop();
  origin.resume();
  origin.line().meet();
  target.resume();
}

TEST_P(OtherProcess, AFullQueueSaysTryAgainAndLosesNothing) {
  Child child = spawn_peer([](Node& node, const Line& line) {
    const std::uint64_t count = line.get();
    std::array<std::uint64_t, 256> in{};
    for (std::uint64_t first = 0; first < count; first += in.size()) {
      const std::size_t batch = std::min(in.size(), count - first);
      for (std::size_t index = 0; index < batch; ++index)
        node.post(fi_recv, &in[index], 8, nullptr, node.peer, nullptr);
      for (std::size_t index = 0; index < batch; ++index) ASSERT_EQ(node.next().err, 0);
      for (std::size_t index = 0; index < batch; ++index) ASSERT_EQ(in[index], first + index);
    }
    line.put(count);
  });
  Node node;
  introduce(node, child.line());
  child.stop();
  std::uint64_t count = 0;
  ssize_t result = 0;
  while ((result = fi_inject(node.ep(), &count, 8, node.peer)) == 0) ++count;
  EXPECT_EQ(result, -FI_EAGAIN);

  // Sends that complete have the room that the endpoint promises.
  const std::size_t promised = node.info->tx_attr->size;
  std::deque<std::uint64_t> out{count};
  while ((result = fi_send(node.ep(), &out.back(), 8, nullptr, node.peer, nullptr)) == 0)
    out.push_back(++count);
  EXPECT_EQ(result, -FI_EAGAIN);
  EXPECT_GT(out.size(), promised / 2);

  child.resume();
  child.line().put(count);
  for (std::size_t index = 1; index < out.size(); ++index) ASSERT_EQ(node.next().err, 0);
  EXPECT_EQ(child.line().get(), count);
  child.line().hang_up();
}

// The peer is stopped for longer than the peer timeout, and receives only once we have closed.
TEST_P(OtherProcess, ClosingDeliversAllThatWasAccepted) {
  constexpr std::uint64_t count = 300;
  const auto [at_sender, at_receiver] = Line::make_pair();
  Child receiver([&](Line&) {
    Node node;
    introduce(node, at_receiver);
    std::raise(SIGSTOP);
    at_receiver.meet();
    Buffer in(bulk);
    for (std::uint64_t seed = 0; seed <= count; ++seed) {
      node.post(fi_recv, in.data(), in.size(), nullptr, FI_ADDR_UNSPEC, context(1));
      const std::size_t size = node.done(context(1), received).len;
      ASSERT_EQ(size, seed == count / 2 ? bulk : 200);
      ASSERT_TRUE(holds(std::span(in).first(size), seed));
    }
  });
  Child sender([&](Line& line) {
    setenv("POLYRAIL_PEER_TIMEOUT", "500ms", 1);
    const Buffer large = pattern(bulk, count / 2);
    Node node;
    introduce(node, at_sender);
    line.meet();
    for (std::uint64_t seed = 0; seed <= count; ++seed) {
      if (seed == count / 2) {
        node.post(fi_send, large.data(), large.size(), nullptr, node.peer, context(1));
      } else {
        node.post(fi_inject, pattern(200, seed).data(), 200, node.peer);
      }
    }
    line.meet();
    node.endpoint.reset();
    at_sender.meet();
  });
  receiver.await_stop();
  sender.line().meet();
  sender.line().meet();
  std::this_thread::sleep_for(700ms);
  receiver.resume();
}

TEST_P(OtherProcess, EachInjectedMessageThatIsLostWithItGetsAnEntry) {
  Child child = spawn_peer();
  Node node;
  introduce(node, child.line());
  node.send({}, 1, FI_DELIVERY_COMPLETE);  // so that all before it is known to have arrived
  node.done(context(1), sent_tagged);
  child.stop();
  node.post(fi_inject, nullptr, 0, node.peer);
  node.post(fi_tinject, nullptr, 0, node.peer, 2);
  child.kill();
  for (int entry = 0; entry < 2; ++entry) {
    EXPECT_EQ(node.failed(nullptr, FI_ECONNRESET).flags, FI_SEND);
  }
  EXPECT_TRUE(node.idle());
}

TEST_P(OtherProcess, ALostSendThatHasHadItsEntryGetsNoneForAnotherPeersInjections) {
  Child child = spawn_peer();
  Node node;
  node.post(fi_tinject, nullptr, 0, node.insert(node.name()), 5);
  child.line().put_bytes(node.name());
  node.peer = node.insert(child.line().get_bytes());
  node.send({}, 99, FI_DELIVERY_COMPLETE);
  node.done(context(99), sent_tagged);
  child.line().meet();
  child.stop();
  node.send({}, 1);
  node.done(context(1), sent_tagged);
  node.post(fi_trecv, nullptr, 0, nullptr, node.peer, 2, 0, context(2));
  child.kill();
  node.failed(context(2), FI_ECONNRESET);
  EXPECT_TRUE(node.idle());
}

TEST(Failures, APeerWithNoRailInCommonIsUnreachable) {
  const Child child([](Line&) {
    setenv("POLYRAIL_PEER_TIMEOUT", "100ms", 1);
    setenv("POLYRAIL_RAILS", "shm", 1);
    Node sender;
    setenv("POLYRAIL_RAILS", "tcp:lo", 1);
    const Node receiver;
    sender.peer = sender.insert(receiver.name());
    sender.send({}, 1, FI_DELIVERY_COMPLETE);
    sender.failed(context(1), FI_EHOSTUNREACH);
  });
}

TEST(Failures, WithNoDescriptorLeftOpeningGivesAnErrorAndLeavesNothingInUse) {
  const Child child([](Line&) {
    auto [node, other] = Pair();
    greet(node, other);
    rlimit allowed{};
    checked(getrlimit(RLIMIT_NOFILE, &allowed), "getrlimit");
    const rlimit none{.rlim_cur = 0, .rlim_max = allowed.rlim_max};
    fid_ep* endpoint = nullptr;
    fid_cq* queue = nullptr;
    auto attributes = with<fi_cq_attr>([](auto& wanted) { wanted.wait_obj = FI_WAIT_FD; });
    checked(setrlimit(RLIMIT_NOFILE, &none), "setrlimit");
    EXPECT_EQ(fi_endpoint(node.domain.get(), node.info.get(), &endpoint, nullptr), -FI_ENOMEM);
    EXPECT_EQ(fi_cq_open(node.domain.get(), &attributes, &queue, nullptr), -FI_EMFILE);
    checked(setrlimit(RLIMIT_NOFILE, &allowed), "setrlimit");
    greet(node, other);
  });
}

}  // namespace
}  // namespace polyrail::test
