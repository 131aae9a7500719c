// Sleeping until something completes: blocking reads, wait descriptors and poll sets.
#include <pthread.h>

#include <array>
#include <csignal>
#include <future>

#include "libfabric/rig.h"
#include "support/descriptor.h"
#include "support/inspect.h"
#include "support/process.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Waiting);

constexpr std::array blocking_objects{FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};

// Runs `action` in another thread, once this one has had time to fall asleep.
[[nodiscard]] std::jthread soon(auto action) {
  return std::jthread([action] {
    std::this_thread::sleep_for(a_while);
    action();
  });
}

int descriptor_of(fid& object) {
  int descriptor = -1;
  must(fi_control(&object, FI_GETWAIT, &descriptor));
  return descriptor;
}

int try_wait(const Site& site, fid& object) {
  fid* list = &object;
  return fi_trywait(site.fabric.get(), &list, 1);
}

// The loop of fi_poll(3). Gives the number of sleeps.
int sleep_until(const Site& site, fid& object, const auto& finished) {
  const int descriptor = descriptor_of(object);
  int sleeps = 0;
  for (const Deadline deadline("an event"); !finished(); deadline.check()) {
    const int result = try_wait(site, object);
    if (result == -FI_EAGAIN) continue;
    must(result);
    ++sleeps;
    if (!readable(descriptor, patience)) throw std::runtime_error("the descriptor stayed silent");
  }
  return sleeps;
}

TEST_P(Waiting, ABlockingReadEndsWithTheMessage) {
  for (const fi_wait_obj wait : blocking_objects) {
    auto [sender, receiver] = Pair({}, {.wait = wait});
    sender.partner = nullptr;
    Buffer nothing;
    receiver.receive(nothing, 1);
    const auto sending = soon([&] { sender.post(fi_tinject, nullptr, 0, sender.peer, 1); });
    std::array<fi_cq_tagged_entry, 2> entries{};
    std::array<fi_addr_t, 2> sources{7, 7};
    EXPECT_EQ(fi_cq_sreadfrom(receiver.queue.get(), entries.data(), 2, sources.data(), nullptr, -1),
              1);
    EXPECT_EQ(entries[0].op_context, context(1));
    EXPECT_EQ(sources[0], receiver.peer);
  }
}

TEST(Sleep, ABlockingReadEndsWithItsTimeoutOrAnError) {
  for (const fi_wait_obj wait : blocking_objects) {
    Node node({.wait = wait});
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, 0), -FI_EAGAIN);
    const auto start = Clock::now();
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, 20), -FI_EAGAIN);
    EXPECT_GE(Clock::now() - start, 20ms);

    Buffer nothing;
    node.receive(nothing, 1);
    must(fi_cancel(&node.ep()->fid, context(1)));
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, patience_ms), -FI_EAVAIL);
  }
}

TEST(Sleep, CostsNoProcessorTime) {
  auto [node, other] = Pair({.wait = FI_WAIT_UNSPEC, .counted = FI_RECV});
  greet(node, other);
  fi_cq_tagged_entry entry{};
  const auto before = processor_time();
  EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, 150), -FI_EAGAIN);
  EXPECT_EQ(fi_cntr_wait(node.counter.get(), 1, 150), -FI_ETIMEDOUT);
  EXPECT_LT(processor_time() - before, 75ms);
}

TEST(Sleep, NeedsAWaitObject) {
  const Node node;
  const auto counter = node.open_counter(FI_WAIT_NONE);
  fi_cq_tagged_entry entry{};
  int descriptor = -1;
  EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, -1), -FI_EINVAL);
  EXPECT_EQ(fi_cq_signal(node.queue.get()), -FI_EINVAL);
  EXPECT_EQ(fi_cntr_wait(counter.get(), 1, -1), -FI_EINVAL);
  EXPECT_EQ(fi_control(&node.queue->fid, FI_GETWAIT, &descriptor), -FI_ENODATA);
  EXPECT_EQ(try_wait(node, node.queue->fid), -FI_EINVAL);
  EXPECT_EQ(try_wait(node, node.domain->fid), -FI_EINVAL);
}

TEST(Sleep, ASignalEndsOneBlockingRead) {
  for (const fi_wait_obj wait : blocking_objects) {
    const Node node({.wait = wait});
    fi_cq_tagged_entry entry{};
    const auto signalling = soon([&] { must(fi_cq_signal(node.queue.get())); });
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, -1), -FI_EAGAIN);

    const auto start = Clock::now();
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, 10), -FI_EAGAIN);
    EXPECT_GE(Clock::now() - start, 10ms) << "the signal was used up";

    must(fi_cq_signal(node.queue.get()));
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, -1), -FI_EAGAIN)
        << "one that comes early is not lost";
  }
}

TEST_P(Waiting, ADescriptorWakesForEachMessageAndThenFallsSilent) {
  auto [sender, receiver] = Pair({}, {.wait = FI_WAIT_FD, .two_queues = true});
  sender.partner = nullptr;
  fid_cq* const queue = receiver.receive_queue.get();
  for (const std::size_t size : {8UL, bulk, 8UL}) {
    const Buffer out = pattern(size, 1);
    Buffer in(size);
    receiver.receive(in, 1);
    const auto sending = soon([&] {
      sender.send(out, 1);
      sender.done(context(1), sent_tagged);
    });
    EXPECT_LT(sleep_until(receiver, queue->fid, [&] { return take(queue).has_value(); }), 200);
    EXPECT_TRUE(holds(in, 1));
  }
  await("silence", [&] {
    return try_wait(receiver, queue->fid) == 0 && !readable(descriptor_of(queue->fid), 5ms);
  });
}

TEST(Sleep, IsForbiddenWhileAnEntryWaits) {
  Node node({.wait = FI_WAIT_FD, .two_queues = true});
  node.peer = node.insert(node.name());
  fi_wait_obj kind = FI_WAIT_NONE;
  must(fi_control(&node.queue->fid, FI_GETWAITOBJ, &kind));
  EXPECT_EQ(kind, FI_WAIT_FD);

  Buffer nothing;
  node.receive(nothing, 1);
  node.send(nothing, 1);
  await("the send", [&] { return take(node.queue.get()).has_value(); });
  EXPECT_EQ(try_wait(node, node.receive_queue->fid), -FI_EAGAIN);
  EXPECT_EQ(try_wait(node, node.queue->fid), 0) << "the other queue's entry is no reason";
}

TEST(Sleep, ADescriptorWakesEvenIfAnotherQueueTookTheNews) {
  auto [sender, receiver] = Pair({}, {.wait = FI_WAIT_FD, .two_queues = true});
  greet(sender, receiver);
  fid& queue = receiver.receive_queue->fid;
  Buffer nothing;
  receiver.receive(nothing, 1);
  await("leave to sleep", [&] { return try_wait(receiver, queue) == 0; });
  sender.send(nothing, 1, FI_MATCH_COMPLETE);
  sender.done(context(1), sent_tagged);  // this reads the receiver's other queue
  await("leave to sleep there", [&] { return try_wait(receiver, receiver.queue->fid) == 0; });
  EXPECT_TRUE(readable(descriptor_of(queue), 1s));
}

TEST_P(Waiting, ACountersDescriptorWakesForMessagesAndForPeersWrites) {
  auto [sender, receiver] =
      Pair({}, {.wait = FI_WAIT_FD, .selective = true, .counted = FI_RECV | FI_REMOTE_WRITE});
  sender.partner = nullptr;
  Buffer memory(8);
  const auto region = receiver.expose(memory, 1);
  fid_cntr* const counter = receiver.counter.get();
  Buffer nothing;
  receiver.receive(nothing, 1);
  {
    const auto sending = soon([&] { sender.post(fi_tinject, nullptr, 0, sender.peer, 1); });
    sleep_until(receiver, counter->fid, [&] { return fi_cntr_read(counter) == 1; });
  }
  const auto writing = soon([&] {
    sender.post(fi_write, "1234567", 8, nullptr, sender.peer, 0, 1, context(2));
    sender.done(context(2), FI_RMA | FI_WRITE);
  });
  EXPECT_GT(sleep_until(receiver, counter->fid, [&] { return fi_cntr_read(counter) == 2; }), 0);
}

TEST(PollSets, NameTheQueuesAndCountersThatHaveNews) {
  auto [sender, receiver] = Pair({}, {.two_queues = true, .counted = FI_RECV});
  fi_poll_attr attributes{};
  fid_poll* opened = nullptr;
  must(fi_poll_open(receiver.domain.get(), &attributes, &opened));
  const Owned<fid_poll> set(opened);
  const std::array members{&receiver.queue->fid, &receiver.receive_queue->fid,
                           &receiver.counter->fid};
  for (fid* const member : members) {
    member->context = member;
    must(fi_poll_add(set.get(), member, 0));
  }
  EXPECT_EQ(fi_poll_add(set.get(), &receiver.addresses->fid, 0), -FI_EINVAL);
  const auto news = [&](int room = 3) {
    std::vector<void*> contexts(room);
    const int count = fi_poll(set.get(), contexts.data(), room);
    must(count);
    contexts.resize(count);
    return contexts;
  };
  EXPECT_THAT(news(), testing::IsEmpty());

  Buffer nothing;
  receiver.receive(nothing, 1);
  sender.send(nothing, 1, FI_MATCH_COMPLETE);
  sender.done(context(1), sent_tagged);
  EXPECT_THAT(news(), testing::UnorderedElementsAre(members[1], members[2]));
  EXPECT_THAT(news(1), testing::ElementsAre(members[1]));
  receiver.done(context(1), received_tagged);

  EXPECT_THAT(news(), testing::IsEmpty());

  receiver.endpoint.reset();
  EXPECT_EQ(fi_close(members[0]), -FI_EBUSY);
  ASSERT_EQ(fi_close(&set->fid), -FI_EBUSY);
  for (fid* const member : members) EXPECT_EQ(fi_poll_del(set.get(), member, 0), 0);
  EXPECT_LT(fi_poll_del(set.get(), members[0], 0), 0);
}

TEST(Sleep, ThatTimesOutLeavesTheDescriptorArmed) {
  const Site site({.threading = FI_THREAD_SAFE});
  const auto counter = site.open_counter(FI_WAIT_FD);
  must(try_wait(site, counter->fid));
  EXPECT_EQ(fi_cntr_wait(counter.get(), 1, 20), -FI_ETIMEDOUT);
  must(fi_cntr_add(counter.get(), 1));
  EXPECT_TRUE(readable(descriptor_of(counter->fid), patience));
}

TEST(Sleep, EndsWhenASignalIsHandled) {
  const Site site;
  const auto queue = site.open_queue(FI_WAIT_UNSPEC);
  const auto counter = site.open_counter();
  const auto before = std::signal(SIGUSR1, [](int) {});
  {
    const std::jthread signaller([sleeper = pthread_self()](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        pthread_kill(sleeper, SIGUSR1);
      }
    });
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(queue.get(), &entry, 1, nullptr, -1), -FI_EAGAIN);
    EXPECT_EQ(fi_cntr_wait(counter.get(), 1, -1), -FI_EINTR);
  }
  std::signal(SIGUSR1, before);
}

TEST(Sleep, OfAThreadThatIsCancelledLeavesTheQueueUsable) {
  for (const fi_wait_obj wait : blocking_objects) {
    auto [sender, receiver] = Pair({.threading = FI_THREAD_SAFE, .wait = wait});
    const auto sleep = [](void* queue) -> void* {
      fi_cq_tagged_entry entry{};
      fi_cq_sread(static_cast<fid_cq*>(queue), &entry, 1, nullptr, -1);
      return nullptr;
    };
    // The thread sanitizer misses the locks that a thread takes after it was cancelled in poll().
    std::array<pthread_t, thread_sanitized ? 1 : 2> threads{};
    for (pthread_t& thread : threads) {
      ASSERT_EQ(pthread_create(&thread, nullptr, sleep, receiver.queue.get()), 0);
    }
    std::this_thread::sleep_for(a_while);
    for (const pthread_t thread : threads) pthread_cancel(thread);
    for (const pthread_t thread : threads) {
      void* result = nullptr;
      ASSERT_EQ(pthread_join(thread, &result), 0);
      EXPECT_EQ(result, PTHREAD_CANCELED);
    }
    greet(sender, receiver);
  }
}

TEST(WaitDescriptors, NeverTakeTheNumberOfAClosedStandardOne) {
  const Child child([](Line&) {
    const Site site;
    close(STDIN_FILENO);
    const auto queue = site.open_queue(FI_WAIT_FD);
    const std::uint64_t ring = 1;
    EXPECT_EQ(write(STDIN_FILENO, &ring, sizeof ring), -1);
    EXPECT_EQ(errno, EBADF);
  });
}

}  // namespace
}  // namespace polyrail::test
