// A forked child neither harms its parent's endpoints nor keeps them alive.
#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Fork, each_rail);

TEST_P(Fork, AKilledParentIsSeenDeadWhileItsChildLives) {
  run(
      [](Side& side) {
        side.greet();
        const Request request = side.endpoint.receive(side.peer, 1, {});
        EXPECT_EQ(side.line.get(), 1U);
        side.other->kill();
        EXPECT_EQ(side.endpoint.wait(request, 1s).status, Status::peer_dead);
        side.meet();  // with the orphan
      },
      [](Side& side) {
        side.greet();
        if (checked(fork(), "fork") == 0) {
          side.line.put(1);
          side.meet();
          exit_now();
        }
        std::this_thread::sleep_for(patience);
      });
}

TEST_P(Fork, InheritedObjectsGiveAnErrorAndHarmNothing) {
  run(
      [](Side& side) {
        side.greet();
        side.meet();
        side.send(1, large);
        side.receive(2, large);
        EXPECT_EQ(side.endpoint.peek(side.peer, 9).status, Status::not_found);
      },
      [&](Side& side) {
        side.greet();
        Endpoint& endpoint = side.endpoint;
        std::optional<Context> context(config);
        Buffer buffer(large);
        const Request request = endpoint.receive(side.peer, 1, buffer);
        Child([&](Line&) {
          std::array<Completion, 1> room;
          EXPECT_EQ(tcp_connections().size(), 0U);
          EXPECT_EQ(endpoint.send(side.peer, 9, {}).status, Status::forked);
          EXPECT_EQ(endpoint.inject(side.peer, 9, {}), Status::forked);
          EXPECT_EQ(endpoint.receive(side.peer, 9, {}).status, Status::forked);
          EXPECT_EQ(endpoint.peek(side.peer, 9).status, Status::forked);
          EXPECT_EQ(endpoint.cancel(request), Status::forked);
          EXPECT_EQ(endpoint.poll(room).status, Status::forked);
          EXPECT_EQ(endpoint.wait(room).status, Status::forked);
          EXPECT_EQ(endpoint.wait(request).status, Status::forked);
          EXPECT_EQ(endpoint.arm(), Status::forked);
          EXPECT_EQ(endpoint.remove_peer(side.peer), Status::forked);
          EXPECT_EQ(endpoint.close(patience).status, Status::forked);
          EXPECT_EQ(thrown_by([&] { endpoint.add_peer(side.peer_address); }), Status::forked);
          EXPECT_EQ(thrown_by([&] { (void)endpoint.descriptor(); }), Status::forked);
          EXPECT_EQ(thrown_by([&] { Endpoint{*context}; }), Status::forked);

          // These take the numbers that the library's descriptors had.
          std::array<std::pair<Line, Line>, 16> lines;
          for (auto& pair : lines) pair = Line::make_pair();
          const std::vector<int> before = open_descriptors();
          {
            const Endpoint doomed = std::move(endpoint);
            context.reset();
          }
          EXPECT_EQ(open_descriptors(), before);
          exit_now();  // the leak checker would miss the threads that fork left behind
        }).join();
        side.meet();
        EXPECT_EQ(side.outcome(request), Status::ok);
        EXPECT_TRUE(holds(buffer, 1));
        side.send(2, large);
      });
}

TEST_P(Fork, AChildCanOpenItsOwnContextAndTalkToItsParent) {
  on_path([&] {
    auto endpoint = std::make_shared<Endpoint>(Context(config));
    // The thread sanitizer lets no child of a process with threads start one.
    if (thread_sanitized) endpoint.reset();
    Child child([&](Line& line) {
      Side side(config, line);
      side.send(1, large);
      side.greet();
      exit_now();  // the leak checker would miss the threads that fork left behind
    });
    if (!endpoint) endpoint = std::make_shared<Endpoint>(Context(config));
    Side side(endpoint, child.line());
    side.receive(1, large);
    side.greet();
  });
}

}  // namespace
}  // namespace polyrail::test
