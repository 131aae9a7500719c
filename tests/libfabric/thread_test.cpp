// Many threads on one endpoint and its queues under FI_THREAD_SAFE, and control calls under any
// model.
#include <array>
#include <atomic>
#include <future>
#include <set>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Threads);

constexpr Options thread_safe{
    .threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC, .two_queues = true};

[[nodiscard]] auto beside(auto action) { return std::async(std::launch::async, action); }

// Sleeps until the queue has an entry, and gives its context. Null after a signal.
void* sleep_on(const Owned<fid_cq>& queue) {
  fi_cq_tagged_entry entry{};
  const auto start = Clock::now();
  const ssize_t result = fi_cq_sread(queue.get(), &entry, 1, nullptr, patience_ms);
  if (Clock::now() - start >= patience) throw std::runtime_error("nothing woke a sleeper");
  if (result != -FI_EAGAIN) must(result);
  return entry.op_context;
}

TEST_P(Threads, PostAndReadAtOnceAndEachOperationCompletesOnce) {
  auto [left, right] = Pair({.threading = FI_THREAD_SAFE, .counted = FI_SEND | FI_RECV});
  constexpr std::uint64_t rounds = sanitized ? 100 : 500;
  const auto converse = [](Node& node, std::uint64_t tag, std::atomic<int>& open) {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::size_t size = round % 50 == 0 ? 100 * kib : 40;
      const Buffer out = pattern(size, tag + round);
      Buffer in(size);
      open = 2;
      node.post(fi_trecv, in.data(), size, nullptr, node.peer, tag, 0, &open);
      node.post(fi_tsend, out.data(), size, nullptr, node.peer, tag, &open);
      for (const Deadline deadline("a round"); open > 0; deadline.check()) {
        const auto entry = take(node.queue.get());  // perhaps another thread's
        if (!entry) std::this_thread::yield();
        if (entry && entry->err == 0) --*static_cast<std::atomic<int>*>(entry->op_context);
      }
      ASSERT_EQ(in, out);
    }
  };
  std::array<std::atomic<int>, 6> open{};
  std::vector<std::future<void>> threads;
  for (std::size_t index = 0; index < open.size(); ++index) {
    threads.push_back(
        beside([&, index] { converse(index % 2 == 0 ? left : right, index / 2, open[index]); }));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(fi_cntr_read(left.counter.get()), rounds * open.size());
  EXPECT_TRUE(left.idle());
}

TEST_P(Threads, AsleepOnTwoQueuesOfOneEndpointEachWakeForTheirOwn) {
  auto [node, other] = Pair(thread_safe);
  constexpr std::uintptr_t rounds = 200;
  Buffer nothing;
  auto sending = beside([&] {
    for (std::uintptr_t round = 1; round <= rounds; ++round) {
      node.send(nothing, round, FI_MATCH_COMPLETE);
      ASSERT_EQ(sleep_on(node.queue), context(round));
    }
  });
  auto receiving = beside([&] {
    for (std::uintptr_t round = 1; round <= rounds; ++round) {
      node.receive(nothing, round);
      ASSERT_EQ(sleep_on(node.receive_queue), context(round));
    }
  });
  for (std::uintptr_t round = 1; round <= rounds; ++round) {
    // Pauses to either side of the time for which a waiter spins.
    std::this_thread::sleep_for(round % 7 * 100us);
    other.post(fi_tinject, nullptr, 0, other.peer, round);
    std::this_thread::sleep_for(round % 3 * 200us);
    other.receive(nothing, round);
    ASSERT_EQ(sleep_on(other.receive_queue), context(round));
  }
  sending.get();
  receiving.get();
}

TEST(Sleepers, WakeForWhatAnotherThreadPosts) {
  auto [node, other] = Pair(thread_safe);
  Buffer nothing;
  const auto wakes = [&](const Owned<fid_cq>& queue, const auto& action) {
    auto sleeper = beside([&] { return sleep_on(queue); });
    EXPECT_EQ(sleeper.wait_for(a_while), std::future_status::timeout);
    action();
    return sleeper.get();
  };
  other.post(fi_tinject, nullptr, 0, other.peer, 2);
  const fi_msg_tagged peek{nullptr, nullptr, 0, FI_ADDR_UNSPEC, 2, 0, context(3), 0};
  node.arrival(2);
  EXPECT_EQ(wakes(node.queue, [&] { node.send(nothing, 1); }), context(1));
  EXPECT_EQ(wakes(node.receive_queue, [&] { node.post(fi_trecvmsg, &peek, FI_PEEK); }), context(3));
  EXPECT_EQ(wakes(node.receive_queue, [&] { node.receive(nothing, 2); }), context(2));
}

TEST(Sleepers, OnOneQueueShareItsEntriesAndAllHeedASignal) {
  auto [node, other] = Pair(thread_safe);
  Buffer nothing;
  for (const bool signal : {false, true}) {
    std::vector<std::future<void*>> sleepers;
    for (int count = 0; count < 3; ++count)
      sleepers.push_back(beside([&] { return sleep_on(node.receive_queue); }));
    std::this_thread::sleep_for(4 * a_while);
    if (signal) must(fi_cq_signal(node.receive_queue.get()));
    for (std::uint64_t tag = 1; tag <= 3 && !signal; ++tag) {
      node.receive(nothing, tag);
      other.post(fi_tinject, nullptr, 0, other.peer, tag);
    }
    std::uintptr_t sum = 0;
    for (auto& sleeper : sleepers) sum += reinterpret_cast<std::uintptr_t>(sleeper.get());
    EXPECT_EQ(sum, signal ? 0U : 6U);
  }
}

void open_and_close_while_moving_data(fi_threading threading) {
  auto [origin, target] = Pair({.threading = threading, .counted = FI_WRITE});
  std::uint64_t total = 0;
  const auto region = target.expose(std::as_writable_bytes(std::span(&total, 1)), 1);

  std::atomic<bool> finished{false};
  const auto churn = [&](const Node& node) {
    Buffer memory(8);
    for (const Deadline deadline("the atomics"); !finished; deadline.check()) {
      fi_addr_t address = node.insert(origin.name());
      const auto passing = node.expose(memory, 2);
      const auto endpoint = node.open_endpoint();
      must(fi_ep_bind(endpoint.get(), &node.addresses->fid, 0));
      must(fi_ep_bind(endpoint.get(), &node.queue->fid, FI_TRANSMIT | FI_RECV));
      must(fi_ep_bind(endpoint.get(), &node.counter->fid, FI_SEND));
      must(fi_enable(endpoint.get()));
      must(fi_av_remove(node.addresses.get(), &address, 1, 0));
    }
  };
  auto here = beside([&] { churn(origin); });
  auto there = beside([&] { churn(target); });
  const std::uint64_t one = 1;
  constexpr std::uint64_t rounds = 200;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    origin.post(fi_atomic, &one, 1, nullptr, origin.peer, 0, 1, FI_UINT64, FI_SUM, context(1));
    origin.done(context(1), FI_ATOMIC | FI_WRITE);
  }
  EXPECT_EQ(fi_cntr_wait(origin.counter.get(), rounds, patience_ms), 0);
  finished = true;
  here.get();
  there.get();
  EXPECT_EQ(std::atomic_ref(total).load(), rounds);
}

TEST_P(Threads, OpenAndCloseThingsWhileOthersMoveData) {
  open_and_close_while_moving_data(FI_THREAD_SAFE);
  open_and_close_while_moving_data(FI_THREAD_DOMAIN);
}

// fi_domain(3): the threading model is about data transfer calls only.
TEST_P(Threads, RegisterAndInsertAtOnceWhileTheDomainsOwnerSends) {
  auto [node, other] = Pair({.threading = FI_THREAD_DOMAIN});
  constexpr std::uint64_t each = sanitized ? 300 : 2000;
  const Buffer name = other.name();
  std::atomic<int> working{2};
  const auto work = [&](std::uint64_t first_key) {
    Buffer memory(8);
    std::vector<Owned<fid_mr>> regions;
    std::vector<fi_addr_t> addresses;
    for (std::uint64_t count = 0; count < each; ++count) {
      regions.push_back(node.expose(memory, first_key + count));
      addresses.push_back(node.insert(name));
      // Now and then the owner is left alone for long enough to take its quickest way again.
      if (count % 200 == 0) std::this_thread::sleep_for(2ms);
    }
    regions.clear();
    --working;
    return addresses;
  };
  auto one = beside([&] { return work(0); });
  auto another = beside([&] { return work(each); });
  const Deadline deadline("the control calls");
  for (std::uint64_t round = 0; working != 0; ++round, deadline.check()) {
    std::uint64_t in = UINT64_MAX;
    other.post(fi_recv, &in, sizeof in, nullptr, other.peer, context(1));
    node.post(fi_inject, &round, sizeof round, node.peer);
    other.done(context(1), received);
    ASSERT_EQ(in, round);
  }
  std::set<fi_addr_t> all;
  for (const auto& addresses : {one.get(), another.get()}) {
    all.insert(addresses.begin(), addresses.end());
  }
  EXPECT_EQ(all.size(), 2 * each);
}

}  // namespace
}  // namespace polyrail::test
