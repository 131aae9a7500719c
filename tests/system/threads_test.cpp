// Endpoints and contexts in the hands of several threads.
#include <algorithm>
#include <atomic>
#include <thread>

#include "support/path.h"

namespace polyrail::test {
namespace {

void in_threads(unsigned count, const std::function<void(unsigned)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned i = 0; i < count; ++i) threads.emplace_back([&, i] { EXPECT_NO_THROW(body(i)); });
}

PATH_SUITE(Threads, remote_paths);

TEST_P(Threads, SharingAnEndpointEachWaitForTheirOwnRequests) {
  const auto play = [&](bool serves) {
    return [&, serves](Side& first) {
      Side side(config, first.line, {.shared = true});
      in_threads(4, [&](unsigned tag) {
        for (int round = 0; round < (sanitized ? 100 : 400); ++round) {
          const std::size_t size = round % 25 == 0 ? 300 * kib : small;
          if ((round % 2 == 0) == serves) {
            side.send(tag, size);
          } else {
            side.receive(tag, size);
          }
        }
      });
      side.meet();
    };
  };
  run(play(true), play(false));
}

TEST_P(Threads, SharingAnEndpointTakeEachCompletionOnce) {
  static constexpr std::size_t count = 3000;
  run(
      [&](Side& first) {
        Side side(config, first.line, {.shared = true});
        std::vector<std::atomic<int>> taken(count);
        for (std::size_t tag = 0; tag < count; ++tag)
          ASSERT_TRUE(side.endpoint.receive(side.peer, tag, {}));
        side.meet();
        in_threads(3, [&](unsigned) {
          for (std::size_t i = 0; i < count / 3; ++i) ++taken.at(side.next().tag);
        });
        EXPECT_EQ(std::ranges::count(taken, 1, [](const auto& each) { return each.load(); }),
                  count);
        EXPECT_TRUE(side.idle());
      },
      [&](Side& first) {
        Side side(config, first.line);
        side.meet();
        for (std::size_t tag = 0; tag < count; ++tag) side.send(tag, 0);
      });
}

TEST_P(Threads, EachWithItsOwnEndpointShareAContext) {
  on_path([&] {
    const Context context(config);
    std::array lines{Line::make_pair(), Line::make_pair()};
    in_threads(4, [&](unsigned i) {
      Line& line = i % 2 == 0 ? lines.at(i / 2).first : lines.at(i / 2).second;
      for (int round = 0; round < 5; ++round) {
        Side side(std::make_shared<Endpoint>(context), line);
        if (i % 2 == 0) {
          side.send(1, large);
        } else {
          side.receive(1, large);
        }
        side.greet();
      }
    });
  });
}

TEST_P(Threads, MayPassAnUnsharedEndpointAround) {
  run(
      [](Side& side) {
        for (int round = 0; round < 20; ++round)
          in_threads(1, [&](unsigned) { side.send(1, large); });
      },
      [](Side& side) {
        for (int round = 0; round < 20; ++round) side.receive(1, large);
      });
}

TEST(SharedEndpoint, CancelAndCloseWakeTheThreadsThatWait) {
  isolated([] {
    Endpoint endpoint(Context(config_for(Path::self)), {.shared = true});
    const Request first = endpoint.receive(any_peer, 1, {});
    const Request second = endpoint.receive(any_peer, 2, {});
    const Deadline deadline("a wake-up");
    const auto expect_cancelled = [&](Request request) {
      EXPECT_EQ(endpoint.wait(request, patience).status, Status::cancelled);
    };
    std::jthread one(expect_cancelled, first);
    std::jthread two(expect_cancelled, second);
    std::this_thread::sleep_for(a_while);
    EXPECT_EQ(endpoint.cancel(first), Status::ok);
    one.join();
    endpoint.close(patience);
    two.join();
    deadline.check();
  });
}

}  // namespace
}  // namespace polyrail::test
