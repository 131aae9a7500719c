// Workers: their thread modes, and sleeping until they have something to do.
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "support/process.h"
#include "ucp/inbox.h"
#include "ucp/message.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpThreads);
OVER_EACH_RAIL(UcpWaking);

constexpr int thread_count = 4;

void in_threads(const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  for (int number = 0; number < thread_count; ++number) threads.emplace_back(body, number);
}

// Each thread sends messages under a tag of its own. `call` wraps each use of the workers.
void exchange_in_threads(const Pair& pair,
                         const std::function<void(const std::function<void()>&)>& call) {
  in_threads([&](int tag) {
    for (std::size_t round = 0; round < 40; ++round) {
      const Buffer out = pattern(round % 10 == 0 ? 300 * kib : round, round + tag);
      Buffer in(out.size());
      void* receiving = nullptr;
      void* sending = nullptr;
      call([&] { sending = send(pair.ep, out, tag); });
      call([&] { receiving = pair.far.receive(in, tag); });
      const Deadline deadline("a thread's message");
      for (bool pending = true; pending; std::this_thread::yield()) {
        deadline.check();
        call([&] {
          ucp_worker_progress(pair.near.worker);
          ucp_worker_progress(pair.far.worker);
          pending = is_pending(sending) || is_pending(receiving);
        });
      }
      call([&] { must(finish(sending)); });
      call([&] { must(finish(receiving)); });
      EXPECT_TRUE(in == out);
    }
  });
}

TEST_P(UcpThreads, AWorkerHasAtLeastTheModeThatWasAskedFor) {
  for (const auto mode :
       {UCS_THREAD_MODE_SINGLE, UCS_THREAD_MODE_SERIALIZED, UCS_THREAD_MODE_MULTI}) {
    const Node node({.mode = mode});
    auto attributes = with_mask<ucp_worker_attr_t>(UCP_WORKER_ATTR_FIELD_THREAD_MODE);
    must(ucp_worker_query(node.worker, &attributes));
    EXPECT_GE(attributes.thread_mode, mode);
  }
}

TEST_P(UcpThreads, TakeTurnsOnASerializedWorker) {
  std::mutex turn;
  exchange_in_threads(Pair({.mode = UCS_THREAD_MODE_SERIALIZED}), [&](const auto& use) {
    const std::scoped_lock lock(turn);
    use();
  });
}

TEST_P(UcpThreads, ShareAWorkerFreely) {
  exchange_in_threads(Pair({.mode = UCS_THREAD_MODE_MULTI}), [](const auto& use) { use(); });
}

// NIXL splits a large transfer so.
TEST_P(UcpThreads, EachHaveAWorkerOfOneContext) {
  const Pair pair;
  constexpr std::size_t share = 100 * kib;
  Buffer source = pattern(thread_count * share, 1);
  Buffer target(source.size());
  const Mapping from(pair.near, source);
  const Mapping to(pair.far, target);
  const Buffer address = pair.far.address();
  const Buffer packed = to.key();
  std::atomic<int> ended = 0;
  const std::jthread starter(in_threads, [&](int number) {
    Node node({.context = pair.near.context});
    ucp_ep_h ep = node.connect(address).ep;
    const Key key(ep, packed);
    must(finish(ucp_put_nbx(ep, &source[number * share], share, to.at(number * share), key.handle,
                            With().memory(from.handle))));
    must(flush(ep));
    ++ended;
  });
  progress_until("the threads", [&] { return ended == thread_count; });
  EXPECT_TRUE(target == source);
}

bool is_readable(const Node& node, std::chrono::milliseconds within) {
  pollfd entry{.fd = -1, .events = POLLIN, .revents = 0};
  must(ucp_worker_get_efd(node.worker, &entry.fd));
  return poll(&entry, 1, static_cast<int>(within.count())) == 1;
}

// This is the loop that UCX's header gives: it makes progress only after an event.
void sleep_until(const Node& node, const std::function<bool()>& condition) {
  for (const Deadline deadline("an event"); !condition(); deadline.check()) {
    if (ucp_worker_progress(node.worker) != 0) continue;
    const ucs_status_t status = ucp_worker_arm(node.worker);
    if (status == UCS_ERR_BUSY) continue;
    must(status);
    is_readable(node, patience);
  }
}

void sleep_through(const Node& node, ucs_status_ptr_t request) {
  sleep_until(node, [&] { return !is_pending(request); });
  must(finish(request));
}

TEST_P(UcpWaking, AnIdleWorkerStaysAsleep) {
  const Pair pair;
  Buffer bytes(8);
  must(finish(send(pair.ep, bytes, 1)));
  must(finish(pair.far.receive(bytes, 1)));
  progress_until("a quiet descriptor", [&] {
    return ucp_worker_arm(pair.far.worker) == UCS_OK && !is_readable(pair.far, a_while);
  });
}

TEST_P(UcpWaking, BothEndsOfMessagesCanSleep) {
  const Pair pair({.mode = UCS_THREAD_MODE_SERIALIZED});
  const std::vector<std::size_t> sizes{8, bulk, 0, 70 * kib, 8};
  const std::jthread receiver([&] {
    for (const std::size_t size : sizes) {
      Buffer in(size);
      sleep_through(pair.far, pair.far.receive(in, 1));
      EXPECT_TRUE(holds(in, size));
    }
  });
  const std::jthread sender([&] {
    for (const std::size_t size : sizes) {
      const Buffer out = pattern(size, size);
      std::this_thread::sleep_for(2ms);
      sleep_through(pair.near, ucp_tag_send_sync_nbx(pair.ep, out.data(), size, 1, With()));
    }
  });
}

// Each side has to post again whenever a fragment has ended.
TEST_P(UcpWaking, BothEndsOfASeriesCanSleep) {
  const Pair pair({.mode = UCS_THREAD_MODE_SERIALIZED});
  Message out(Shape::generic, bulk, 1);
  Message in(Shape::generic, bulk);
  const std::jthread sender([&] { sleep_through(pair.near, out.send(pair.ep, 1)); });
  std::this_thread::sleep_for(a_while);
  sleep_through(pair.far, in.receive(pair.far, 1));
  EXPECT_TRUE(holds(in.contents(), 1));
}

TEST_P(UcpWaking, BothEndsOfABacklogOfActiveMessagesCanSleep) {
  const Pair pair({.mode = UCS_THREAD_MODE_SERIALIZED});
  constexpr std::size_t count = sanitized ? 1000 : 5000;
  const Buffer out = pattern(9000, 1);
  const std::jthread sender([&] {
    std::vector<void*> sends(count);
    for (void*& sending : sends) sending = send_active(pair.ep, 1, {}, out);
    for (void* const sending : sends) sleep_through(pair.near, sending);
  });
  std::this_thread::sleep_for(a_while);
  const Inbox inbox(pair.far, 1);
  sleep_until(pair.far, [&] { return inbox.arrivals.size() == count; });
  EXPECT_EQ(inbox.arrivals.back().payload, out);
}

TEST_P(UcpWaking, AWorkerJoinsItsCallersEpollSet) {
  Node near;
  const int set = epoll_create1(EPOLL_CLOEXEC);
  int mark = 0;
  const Node far({.event_set = set, .event_data = &mark});
  Buffer in(8);
  void* const receiving = far.receive(in, 1);
  epoll_event event{};
  progress_until("a quiet set", [&] {
    return ucp_worker_arm(far.worker) == UCS_OK && epoll_wait(set, &event, 1, 0) == 0;
  });
  const Buffer out = pattern(8, 1);
  void* const sending = send(near.connect(far.address()).ep, out, 1);
  await("an event", [&] { return epoll_wait(set, &event, 1, 0) == 1; });
  EXPECT_EQ(event.data.ptr, &mark);
  must(finish(sending));
  must(finish(receiving));
  ::close(set);
}

// A program that probes has no request that could complete.
TEST_P(UcpWaking, AMessageThatNoReceiveMatchesWakes) {
  const Pair pair({.mode = UCS_THREAD_MODE_SERIALIZED});
  const std::jthread sender([&] {
    std::this_thread::sleep_for(a_while);
    sleep_through(pair.near, send(pair.ep, {}, 1));
  });
  ucp_tag_recv_info_t info{};
  sleep_until(pair.far,
              [&] { return ucp_tag_probe_nb(pair.far.worker, 1, whole_tag, 0, &info) != nullptr; });
  EXPECT_EQ(info.sender_tag, 1U);
}

// NIXL's progress thread sleeps so, while another thread posts.
TEST_P(UcpWaking, ASleepingThreadCompletesWhatAnotherPosts) {
  const Pair pair({.mode = UCS_THREAD_MODE_MULTI});
  const Buffer source = pattern(kib, 1);
  Buffer target(kib);
  const Mapping mapping(pair.far, target);
  const Key key(pair.ep, mapping.key());
  std::atomic<bool> ended = false;
  Calls calls{.then = [&] { ended = true; }};
  {
    const std::jthread initiator([&] { sleep_until(pair.near, [&] { return ended.load(); }); });
    std::this_thread::sleep_for(a_while);
    const With gathered = With().attribute(UCP_OP_ATTR_FLAG_MULTI_SEND);
    void* const put = ucp_put_nbx(pair.ep, source.data(), kib, mapping.at(), key.handle, gathered);
    if (UCS_PTR_IS_PTR(put)) ucp_request_free(put);
    ucp_ep_flush_nbx(pair.ep, With().on_sent(calls).attribute(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    await("the flush", [&] {
      ucp_worker_progress(pair.far.worker);
      return ended.load();
    });
    must(ucp_worker_signal(pair.near.worker));
  }
  EXPECT_EQ(finish(calls.request), UCS_OK);
  EXPECT_TRUE(target == source);
}

TEST_P(UcpWaking, ASleepingThreadSendsWhatAnotherGathersAndNeverFlushes) {
  const Pair pair({.mode = UCS_THREAD_MODE_MULTI});
  Buffer source = pattern(kib, 1);
  Buffer target(kib);
  const Mapping mapping(pair.far, source);
  const Key key(pair.ep, mapping.key());
  must(finish(ucp_get_nbx(pair.ep, target.data(), 1, mapping.at(), key.handle, With())));
  std::atomic<bool> ended = false;
  Calls calls{.then = [&] { ended = true; }};
  {
    const std::jthread initiator([&] { sleep_until(pair.near, [&] { return ended.load(); }); });
    std::this_thread::sleep_for(a_while);
    ucp_get_nbx(pair.ep, target.data(), kib, mapping.at(), key.handle,
                With().on_sent(calls).attribute(UCP_OP_ATTR_FLAG_MULTI_SEND));
    await("the get", [&] {
      ucp_worker_progress(pair.far.worker);
      return ended.load();
    });
  }
  EXPECT_EQ(finish(calls.request), UCS_OK);
  EXPECT_TRUE(target == source);
}

// The library takes 65,536 of the gets. It never hears of the last one, nor of its cancelling.
TEST_P(UcpWaking, ASleepingThreadEndsWhatAnotherCancelsInABacklog) {
  Child target([](const Line& line) {
    const Node node;
    Buffer memory(8);
    const Mapping mapping(node, memory);
    line.put_bytes(node.address());
    line.put_bytes(mapping.key());
    line.put(mapping.at());
    progress_for(patience);
  });
  Buffer in(8);
  Node node({.mode = UCS_THREAD_MODE_MULTI});
  ucp_ep_h ep = node.connect(target.line().get_bytes()).ep;
  const Key key(ep, target.line().get_bytes());
  const std::uint64_t at = target.line().get();
  target.stop();
  const auto get = [&] { return ucp_get_nbx(ep, in.data(), in.size(), at, key.handle, With()); };
  for (int count = 0; count < 65'536; ++count) ucp_request_free(get());
  void* const last = get();
  progress_until("a quiet descriptor", [&] {
    return ucp_worker_arm(node.worker) == UCS_OK && !is_readable(node, a_while);
  });
  ucp_request_cancel(node.worker, last);
  EXPECT_TRUE(is_readable(node, 0ms));
  EXPECT_EQ(ucp_worker_arm(node.worker), UCS_ERR_BUSY);
  EXPECT_EQ(finish(last), UCS_ERR_CANCELED);
  target.kill();
}

TEST_P(UcpWaking, ASignalEndsAWaitAndIsNotLost) {
  const Node node;
  progress_until("arming", [&] { return ucp_worker_arm(node.worker) == UCS_OK; });
  must(ucp_worker_signal(node.worker));
  EXPECT_TRUE(is_readable(node, patience));
  progress_until("the signal to clear",
                 [&] { return ucp_worker_arm(node.worker) == UCS_OK && !is_readable(node, 0ms); });

  must(ucp_worker_signal(node.worker));
  EXPECT_EQ(ucp_worker_wait(node.worker), UCS_OK);
  const std::jthread signaller([&] {
    std::this_thread::sleep_for(a_while);
    must(ucp_worker_signal(node.worker));
  });
  EXPECT_EQ(ucp_worker_wait(node.worker), UCS_OK);
}

TEST_P(UcpWaking, AWaitEndsWithAMessage) {
  const Pair pair({.mode = UCS_THREAD_MODE_SERIALIZED});
  const Buffer out = pattern(8, 1);
  Buffer in(8);
  void* const receiving = pair.far.receive(in, 1);
  const std::jthread sender([&] {
    std::this_thread::sleep_for(a_while);
    sleep_through(pair.near, send(pair.ep, out, 1));
  });
  int waits = 0;
  for (; is_pending(receiving); ++waits) {
    must(ucp_worker_wait(pair.far.worker));
    while (ucp_worker_progress(pair.far.worker) != 0) {
    }
  }
  ucp_request_free(receiving);
  EXPECT_EQ(in, out);
  EXPECT_LT(waits, 1000) << "the wait does not sleep";
}

}  // namespace
}  // namespace polyrail::test
