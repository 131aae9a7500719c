// What fi_close waits for, and what it tells the preloaded library, whose place this program takes.
#include <atomic>
#include <csignal>
#include <thread>

#include "libfabric/rig.h"
#include "support/process.h"
#include "system/attach/kernel_model.h"

namespace {

int useful_endpoints = 0;

}  // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): the provider calls it
extern "C" [[gnu::visibility("default")]] void polyrail_count_endpoints(int change) {
  useful_endpoints += change;
}

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(ClosedEndpoint);

TEST_P(ClosedEndpoint, CountsAsUnusedIfItHasSentOnlyToItself) {
  const int before = useful_endpoints;
  Node node;
  EXPECT_EQ(useful_endpoints, before + 1);
  node.post(fi_inject, "message", 8, node.insert(node.name()));
  node.endpoint.reset();
  EXPECT_EQ(useful_endpoints, before);
}

TEST_P(ClosedEndpoint, CountsAsUsedThoughItsOnlyMessageLeavesDuringTheClose) {
  const Node receiver;
  const int before = useful_endpoints;
  Node node;
  node.post(fi_inject, "message", 8, node.insert(receiver.name()));
  node.endpoint.reset();
  EXPECT_EQ(useful_endpoints, before + 1);
}

// The sender stops just before it writes a piece that it has claimed. With the receive cancelled,
// nothing is left to deliver, so only that piece can hold the close up.
TEST(ClosingEndpoint, WaitsForAStoppedPeerThatMayYetWriteToABuffer) {
  constexpr std::size_t size = 2 * bulk;
  isolated([] {
    setenv("POLYRAIL_RAILS", "shm,tcp:lo", 1);
    setenv("POLYRAIL_SHM_COPY", "attach", 1);
    const auto introduce = [](Node& node, const Line& line) {
      line.put_bytes(node.name());
      node.peer = node.insert(line.get_bytes());
      node.send({}, 9, FI_DELIVERY_COMPLETE);
      node.done(context(9), sent_tagged);
      line.meet();
    };
    Child sender([&](const Line& line) {
      const Buffer out = pattern(size, 1);
      Node node;
      introduce(node, line);
      before_next(Copy::write, [] { std::raise(SIGSTOP); });
      line.meet();
      node.send(out, 1);
      await("the end of the send", [&] { return take(node.queue.get()).has_value(); });
    });
    Buffer in(size);
    Node node;
    introduce(node, sender.line());
    // The receiver holds back, or it might leave the sender nothing to claim.
    std::atomic<bool> is_stopped = false;
    before_next(Copy::read, [&] {
      sender.await_stop();
      is_stopped = true;
    });
    node.receive(in, 1);
    sender.line().meet();
    await("the sender to stop", [&] {
      node.progress();
      return is_stopped.load();
    });

    const std::jthread waker([&] {
      std::this_thread::sleep_for(700ms);
      is_stopped = false;
      sender.resume();
    });
    node.endpoint.reset();
    EXPECT_FALSE(is_stopped);
  });
}

}  // namespace
}  // namespace polyrail::test
