// fi_cntr(3): what counts where, at the initiator and at the target.
#include <future>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Counting);

// Expects the counter to reach `value`, and no more.
void expect_count(const Node& node, fid_cntr* counter, std::uint64_t value) {
  await("the counter", [&] {
    node.progress();
    return fi_cntr_read(counter) >= value;
  });
  EXPECT_EQ(fi_cntr_read(counter), value);
}

// One write, two atomics that fetch nothing, four reads and eight atomics that fetch.
void access_region(Node& node, std::uint64_t key) {
  std::uint64_t word = 0;
  const std::uint64_t one = 1;
  const auto times = [&](int count, auto call, auto... arguments) {
    for (int index = 0; index < count; ++index) {
      node.post(call, arguments..., context(1));
      EXPECT_EQ(node.next().err, 0);
    }
  };
  times(1, fi_write, &one, 8, nullptr, node.peer, 0, key);
  times(2, fi_atomic, &one, 1, nullptr, node.peer, 0, key, FI_UINT64, FI_SUM);
  times(4, fi_read, &word, 8, nullptr, node.peer, 0, key);
  times(8, fi_fetch_atomic, &one, 1, nullptr, &word, nullptr, node.peer, 0, key, FI_UINT64, FI_SUM);
}

TEST(Counters, AreSetAndAddedTo) {
  const Site site;
  const auto owned = site.open_counter();
  fid_cntr* const counter = owned.get();
  must(fi_cntr_set(counter, 10));
  must(fi_cntr_add(counter, 5));
  must(fi_cntr_seterr(counter, 3));
  must(fi_cntr_adderr(counter, 1));
  EXPECT_EQ(fi_cntr_read(counter), 15U);
  EXPECT_EQ(fi_cntr_readerr(counter), 4U);
  EXPECT_EQ(fi_cntr_wait(counter, 15, -1), 0);
  EXPECT_EQ(fi_cntr_wait(counter, 16, 5), -FI_ETIMEDOUT);

  auto attributes = with<fi_cntr_attr>([](auto& wanted) { wanted.flags = 1; });
  fid_cntr* refused = nullptr;
  EXPECT_EQ(fi_cntr_open(site.domain.get(), &attributes, &refused, nullptr), -FI_EBADFLAGS);
}

TEST(Counters, WakeAWaiterWhenAnotherThreadChangesThem) {
  const Site site({.threading = FI_THREAD_SAFE});
  const auto counter = site.open_counter();
  auto waiting = std::async(std::launch::async, fi_cntr_wait, counter.get(), 2, patience_ms);
  must(fi_cntr_add(counter.get(), 1));
  EXPECT_EQ(waiting.wait_for(a_while), std::future_status::timeout);
  must(fi_cntr_add(counter.get(), 1));
  EXPECT_EQ(waiting.get(), 0);

  waiting = std::async(std::launch::async, fi_cntr_wait, counter.get(), 3, patience_ms);
  while (waiting.wait_for(a_while) == std::future_status::timeout)
    must(fi_cntr_adderr(counter.get(), 1));
  EXPECT_EQ(waiting.get(), -FI_EAVAIL);
}

TEST_P(Counting, MessagesCountWhetherOrNotTheyAreReported) {
  auto [sender, receiver] =
      Pair({.selective = true, .counted = FI_SEND}, {.selective = true, .counted = FI_RECV});
  const Buffer out = pattern(bulk, 1);
  Buffer in(bulk);
  Buffer word(8);
  sender.post(fi_inject, out.data(), 8, sender.peer);
  sender.send(out, 1);
  sender.send(word, 2, FI_COMPLETION);
  receiver.arrival(2);
  EXPECT_EQ(fi_cntr_read(receiver.counter.get()), 0U) << "a peek receives nothing";
  sender.done(context(2), sent_tagged);
  receiver.post(fi_recv, word.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr);
  receiver.receive(in, 1);
  EXPECT_EQ(fi_cntr_wait(receiver.counter.get(), 2, patience_ms), 0);
  EXPECT_TRUE(holds(in, 1));
  expect_count(sender, sender.counter.get(), 3);
  EXPECT_TRUE(sender.idle() && receiver.idle());
}

TEST_P(Counting, AFailureCountsAsAnErrorAndEndsAWait) {
  auto [sender, receiver] = Pair({}, {.counted = FI_RECV});
  sender.partner = nullptr;
  const Buffer out(8);
  Buffer in(4);
  receiver.receive(in, 1);
  const auto sending = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(a_while);
    sender.send(out, 1);
  });
  EXPECT_EQ(fi_cntr_wait(receiver.counter.get(), 1, patience_ms), -FI_EAVAIL);
  sending.wait();
  EXPECT_EQ(fi_cntr_read(receiver.counter.get()), 0U);
  EXPECT_EQ(fi_cntr_readerr(receiver.counter.get()), 1U);
  receiver.failed(context(1), FI_ETRUNC);
}

TEST_P(Counting, FetchingAtomicsAreReadsAtTheOriginAndWritesAtTheTarget) {
  for (const bool writes : {true, false}) {
    auto [origin, target] = Pair({.counted = writes ? FI_WRITE : FI_READ},
                                 {.counted = writes ? FI_REMOTE_WRITE : FI_REMOTE_READ});
    Buffer memory(8);
    const auto region = target.expose(memory, 1);
    access_region(origin, 1);
    expect_count(origin, origin.counter.get(), writes ? 3 : 12);
    expect_count(target, target.counter.get(), writes ? 11 : 4);
  }
}

TEST(Counters, OfRemoteAccessBelongToADomainsOnlyEndpoint) {
  Node node({.counted = FI_REMOTE_WRITE});
  fid_ep* refused = nullptr;
  EXPECT_EQ(fi_endpoint(node.domain.get(), node.info.get(), &refused, nullptr), -FI_EOPNOTSUPP);
  node.endpoint.reset();
  const auto one = node.open_endpoint();
  const auto other = node.open_endpoint();
  EXPECT_EQ(fi_ep_bind(one.get(), &node.counter->fid, FI_REMOTE_WRITE), -FI_EOPNOTSUPP);
}

TEST_P(Counting, InjectedWritesCountToo) {
  auto [origin, target] = Pair({.counted = FI_WRITE}, {.counted = FI_REMOTE_WRITE});
  Buffer memory(16);
  auto region = target.expose(memory, 1);
  const std::uint64_t one = 1;
  origin.post(fi_inject_write, &one, 8, origin.peer, 0, 1);
  origin.post(fi_inject_atomic, &one, 1, origin.peer, 8, 1, FI_UINT64, FI_SUM);
  EXPECT_EQ(fi_cntr_wait(target.counter.get(), 2, patience_ms), 0);
  EXPECT_EQ(fi_cntr_wait(origin.counter.get(), 2, patience_ms), 0);
  region.reset();
  EXPECT_EQ(fi_cntr_read(target.counter.get()), 2U) << "the count outlives the region";
}

TEST_P(Counting, ARegionsCounterSeesOnlyThatRegionChange) {
  auto [origin, target] = Pair();
  Buffer memory(16);
  const auto counter = target.open_counter();
  const auto watched = target.expose(std::span(memory).first(8), 1);
  const auto other = target.expose(std::span(memory).last(8), 2);
  EXPECT_EQ(fi_mr_bind(watched.get(), &counter->fid, FI_SEND), -FI_EBADFLAGS);
  must(fi_mr_bind(watched.get(), &counter->fid, FI_REMOTE_WRITE));
  must(fi_mr_enable(watched.get()));
  access_region(origin, 2);
  access_region(origin, 1);
  expect_count(target, counter.get(), 11);
  EXPECT_EQ(fi_close(&counter->fid), -FI_EBUSY);
}

TEST(Counters, OfARegionGoOnWhenAnEndpointThatSharedThemCloses) {
  auto [origin, target] = Pair({}, {.counted = FI_REMOTE_WRITE});
  Buffer memory(8);
  const auto region = target.expose(memory, 1);
  must(fi_mr_bind(region.get(), &target.counter->fid, FI_REMOTE_WRITE));
  access_region(origin, 1);
  expect_count(target, target.counter.get(), 11);

  target.endpoint.reset();
  target.endpoint = target.open_endpoint();
  must(fi_ep_bind(target.ep(), &target.addresses->fid, 0));
  must(fi_ep_bind(target.ep(), &target.queue->fid, FI_TRANSMIT | FI_RECV));
  must(fi_enable(target.ep()));
  origin.peer = origin.insert(target.name());
  access_region(origin, 1);
  expect_count(target, target.counter.get(), 22);
}

TEST(Counters, OfRemoteAccessAreNotOfferedOnADomainThatKeepsNone) {
  const Site site({.capabilities = FI_RMA});
  const Owned<fi_info> hints = hints_for(FI_RMA | FI_RMA_EVENT);
  fid_ep* refused = nullptr;
  EXPECT_EQ(fi_endpoint(site.domain.get(), query(hints.get()).get(), &refused, nullptr),
            -FI_EINVAL);
  hints->domain_attr->domain = site.domain.get();
  EXPECT_EQ(query(hints.get()), nullptr);
  hints->caps = 0;
  EXPECT_EQ(query(hints.get())->caps & FI_RMA_EVENT, 0U);
}

}  // namespace
}  // namespace polyrail::test
