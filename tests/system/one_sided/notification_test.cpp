// What tells that a transfer has ended: notifications and counters.
#include <algorithm>
#include <cstring>

#include "system/one_sided/bytes.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

// Transfers of each form, which all cover the first `size` bytes of both sides.
enum class Form : std::uint8_t { stretch, batch, pages };

struct Shape {
  Form form;
  std::size_t size;
  std::size_t piece = 0;
};

constexpr std::array shapes{Shape{Form::stretch, 0},           Shape{Form::stretch, small},
                            Shape{Form::stretch, 40 * kib},    Shape{Form::stretch, slow},
                            Shape{Form::batch, mib, 64 * kib}, Shape{Form::pages, mib, 512},
                            Shape{Form::pages, mib, 32 * kib}};

Request post(Party& me, Operation operation, const Shape& shape, Bytes local, Remote remote,
             const TransferOptions& options) {
  Endpoint& endpoint = me.endpoint;
  const bool writing = operation == Operation::write;
  if (shape.form == Form::stretch) {
    return writing ? endpoint.write(local.first(shape.size), remote, 0, options)
                   : endpoint.read(local.first(shape.size), remote, 0, options);
  }
  const std::vector<std::uint32_t> pages = shuffled_pages(shape.size / shape.piece, 1);
  if (shape.form == Form::pages) {
    const PageLayout layout{.page_bytes = shape.piece};
    return writing ? endpoint.write_pages(local, pages, remote, pages, layout, options)
                   : endpoint.read_pages(local, pages, remote, pages, layout, options);
  }
  std::vector<WritePiece> writes;
  std::vector<ReadPiece> reads;
  for (const std::size_t page : pages) {
    reads.push_back({local.subspan(page * shape.piece, shape.piece), page * shape.piece});
    writes.push_back({reads.back().local, reads.back().at});
  }
  return writing ? endpoint.write_batch(writes, remote, options)
                 : endpoint.read_batch(reads, remote, options);
}

void expect_notification(Party& owner, std::uint64_t value, const Target* target = nullptr,
                         std::size_t bytes = 0) {
  const Completion notification = owner.next();
  EXPECT_EQ(notification.operation, Operation::notification);
  EXPECT_EQ(notification.status, Status::ok);
  EXPECT_EQ(notification.peer, owner.peer);
  EXPECT_EQ(notification.data, value);
  EXPECT_EQ(notification.tagged, target != nullptr);
  EXPECT_EQ(notification.tag, target != nullptr ? target->id : 0);
  EXPECT_EQ(notification.bytes, bytes);
}

WAY_SUITE(Notification, every_way());

TEST_P(Notification, OfAWriteComesOnceAndAfterItsLastByte) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(slow);
    const Bytes source = me.buffer(slow);
    std::uint64_t value = 0;
    for (const Shape& shape : shapes) {
      fill(source, value);
      owner.start([=](Party& party) {
        expect_notification(party, value, &target, shape.size);
        const Bytes bytes = target.bytes.first(shape.size);
        EXPECT_TRUE(arrived(bytes, value)) << shape.size << " bytes";
        std::ranges::fill(bytes, std::byte{});
      });
      const TransferOptions options{.notify = value++};
      EXPECT_EQ(me.outcome(post(me, Operation::write, shape, source, target.remote, options)),
                Status::ok);
      owner.join();
    }
    EXPECT_TRUE(owner.idle());
  });
}

TEST_P(Notification, OfAReadLetsTheOwnerReuseTheBytes) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(slow);
    const Bytes into = me.buffer(slow);
    std::uint64_t value = UINT64_MAX;
    for (const Shape& shape : shapes) {
      const Bytes theirs = target.bytes.first(shape.size);
      owner.fill(theirs, value);
      owner.start([=](Party& party) {
        expect_notification(party, value, &target, shape.size);
        fill(theirs.subspan(theirs.size() * 7 / 8), 0);
        fill(theirs, 0);
      });
      EXPECT_EQ(
          me.outcome(post(me, Operation::read, shape, into, target.remote, {.notify = value})),
          Status::ok);
      owner.join();
      EXPECT_TRUE(holds(into.first(shape.size), value--)) << shape.size << " bytes";
    }
    EXPECT_TRUE(owner.idle());
  });
}

TEST_P(Notification, AloneFollowsAllEarlierOperationsAndOnlyASuccessBringsOne) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(slow);
    const Target word = owner.expose(8, Access::atomic);
    const Bytes source = me.buffer(slow, 1);
    owner.start([=](Party& party) {
      expect_notification(party, 1, &word, 8);
      EXPECT_TRUE(holds(word.bytes, 1));
      expect_notification(party, 2);
      EXPECT_TRUE(arrived(target.bytes, 1));
    });
    const std::array failing{
        endpoint.write(source, target.remote, 1, {.notify = 9}),
        endpoint.read(me.buffer(8), word.remote, 0, {.notify = 9}),
        endpoint.atomic(target.remote, 1, AtomicOp::add, 1, nullptr, {.notify = 9})};
    for (const Request request : failing) EXPECT_NE(me.completion_of(request), Status::ok);
    const std::array succeeding{
        endpoint.atomic(word.remote, 0, {.operands = source.first(8)}, {.notify = 1}),
        endpoint.write(source, target.remote, 0)};
    const Completion left = me.finish(endpoint.notify(me.peer, 2, {.context = &me}));
    EXPECT_EQ(left.status, Status::ok);
    EXPECT_EQ(left.operation, Operation::notify);
    EXPECT_EQ(left.context, &me);
    for (const Request request : succeeding) EXPECT_EQ(me.outcome(request), Status::ok);
    owner.join();
    EXPECT_TRUE(owner.idle());
  });
}

WAY_SUITE(Untaken,
          sanitized ? idle({Route::mapped}) : idle({Route::mapped, Route::tcp, Route::self}));

TEST_P(Untaken, NotificationsPushBackUntilTheyAreTaken) {
  static constexpr std::uint64_t limit = 65'536;
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(8);
    const Bytes source = me.buffer(8, 1);
    for (std::uint64_t value = 0; value < limit; ++value) {
      ASSERT_TRUE(value < 100
                      ? endpoint.notify(me.peer, value, {.silent = true})
                      : endpoint.write({}, target.remote, 0, {.notify = value, .silent = true}));
      if (value % 4096 == 4095) {
        ASSERT_EQ(me.outcome(endpoint.flush(me.peer)), Status::ok);
      }
    }
    const Request held = endpoint.write({}, target.remote, 0, {.notify = limit});
    const Request behind = endpoint.write(source, target.remote, 0);
    EXPECT_TRUE(me.pending(held));
    EXPECT_TRUE(me.pending(behind, 0s));
    EXPECT_TRUE(owner.blank(target.bytes));
    me.send(1, small);
    owner([](Party& party) { party.receive(1, small); });

    // On Route::self they come mixed with our own two completions.
    const std::uint64_t count = route() == Route::self ? 0 : limit + 1;
    const auto take = [](Party& party, std::uint64_t notifications, std::uint64_t others) {
      std::vector<bool> seen(limit + 1);
      while (notifications + others != 0) {
        const Completion next = party.next();
        ASSERT_EQ(next.status, Status::ok);
        if (next.operation != Operation::notification) {
          ASSERT_NE(others--, 0U);
          continue;
        }
        ASSERT_NE(notifications--, 0U);
        ASSERT_FALSE(seen.at(next.data));
        seen[next.data] = true;
      }
    };
    owner([=](Party& party) { take(party, count, 0); });
    take(me, limit + 1 - count, 2);
    EXPECT_TRUE(owner.holds(target.bytes, 1));
  });
}

WAY_SUITE(Held, sanitized ? idle({Route::mapped}) : idle({Route::mapped, Route::tcp}));

TEST_P(Held, NotificationsPushBackThoughTheyAreTaken) {
  static constexpr std::uint64_t limit = 65'536;
  run([](Party& me, Other& owner) {
    owner([](Party& party) { ASSERT_EQ(party.endpoint.hold_notifications(true), Status::ok); });
    for (std::uint64_t value = 0; value < limit; ++value) {
      ASSERT_TRUE(me.endpoint.notify(me.peer, value, {.silent = true}));
      if (value % 4096 == 4095) {
        ASSERT_EQ(me.outcome(me.endpoint.flush(me.peer)), Status::ok);
      }
    }
    owner([](Party& party) {
      for (std::uint64_t value = 0; value < limit; ++value) ASSERT_EQ(party.next().data, value);
    });
    const Request held = me.endpoint.notify(me.peer, limit);
    EXPECT_TRUE(me.pending(held));
    owner([](Party& party) { ASSERT_EQ(party.endpoint.hold_notifications(false), Status::ok); });
    EXPECT_EQ(me.outcome(held), Status::ok);
    owner([](Party& party) { EXPECT_EQ(party.next().data, limit); });
  });
}

TEST(HeldToSelf, NotificationsDoNotHoldUpClosing) {
  isolated([] {
    Endpoint endpoint{Context{}};
    const Peer self = endpoint.add_peer(endpoint.address());
    ASSERT_EQ(endpoint.hold_notifications(true), Status::ok);
    std::array<Completion, 1> taken{};
    for (std::uint64_t value = 0; value < 65'536; ++value) {
      ASSERT_TRUE(endpoint.notify(self, value, {.silent = true}));
      ASSERT_EQ(endpoint.wait(taken, patience).size(), 1U);
    }
    ASSERT_TRUE(endpoint.notify(self, 0));
    EXPECT_EQ(endpoint.close(patience).status, Status::ok);
  });
}

WAY_SUITE(Counters, every_way());

TEST_P(Counters, CountEachOperationOnceOnBothSides) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target counted = owner.expose(slow, Access::all, {.counted = true});
    const Target uncounted = owner.expose(slow);
    const Bytes local = me.buffer(slow, 1);
    Counter counter;
    const TransferOptions options{.counter = &counter, .silent = true};
    std::uint64_t posted = 0;
    const auto await_end = [&](Request request) {
      ASSERT_TRUE(request);
      ++posted;
      me.poll_until("the counter", [&] { return counter.succeeded + counter.failed >= posted; });
    };
    for (const Shape& shape : shapes) {
      await_end(post(me, Operation::write, shape, local, counted.remote, options));
      if (shape.size > small) {
        await_end(post(me, Operation::read, shape, local, counted.remote, options));
      }
    }
    await_end(endpoint.atomic(counted.remote, 0, {.operands = local.first(64)}, options));
    await_end(endpoint.write(local.first(8), uncounted.remote, 0, options));
    await_end(endpoint.write(local, counted.remote, 1, options));
    await_end(endpoint.atomic(counted.remote, 1, AtomicOp::add, 1, nullptr, options));

    EXPECT_EQ(me.next().status, Status::out_of_bounds);
    EXPECT_EQ(me.next().status, Status::misaligned);
    EXPECT_TRUE(me.idle());
    EXPECT_EQ(counter.succeeded, posted - 2);
    EXPECT_EQ(counter.failed, 2U);
    const RegionCounts counts = owner([=](Party&) { return counted.region->counts(); });
    EXPECT_EQ(counts.writes, shapes.size());
    EXPECT_EQ(counts.reads, shapes.size() - 2);
    EXPECT_EQ(counts.atomics, 1U);
    EXPECT_EQ(owner([=](Party&) { return uncounted.region->counts().writes; }), 0U);
  });
}

TEST_P(Counters, FollowTheLastByte) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(slow, Access::all, {.counted = true});
    const auto watch = [=](Party& party, const std::function<bool()>& condition) {
      for (const Deadline deadline("a count"); !condition(); deadline.check()) {
        if (GetParam().polling) party.endpoint.poll({});
        std::this_thread::yield();
      }
    };
    owner.start([=](Party& party) {
      watch(party, [&] { return target.region->counts().writes == 1; });
      EXPECT_TRUE(arrived(target.bytes, 1));
    });
    EXPECT_EQ(me.outcome(me.endpoint.write(me.buffer(slow, 1), target.remote, 0)), Status::ok);
    owner.join();

    const Bytes into = me.buffer(slow);
    Counter counter;
    owner.start([=](Party& party) {
      watch(party, [&] { return target.region->counts().reads == 1; });
      fill(target.bytes.last(slow / 8), 2);
      fill(target.bytes, 2);
    });
    const Request request = me.endpoint.read(into, target.remote, 0, {.counter = &counter});
    watch(me, [&] { return counter.succeeded == 1; });
    EXPECT_TRUE(arrived(into, 1));
    EXPECT_EQ(me.outcome(request), Status::ok);
    owner.join();
  });
}

// The owner is in this process, so that the count is looked at with no delay.
TEST_P(Counters, AtTheTargetHaveCountedAReadWhenItCompletes) {
  run([&](Party& me, Other&) {
    Holdings owner(config, route());
    const Target target = owner.expose(owner.buffer(mib), Access::read, {.counted = true});
    const Endpoint server(owner.context);
    Endpoint reader(me.context);
    const Remote remote = reader.import(reader.add_peer(server.address()), target.key.bytes());
    const Bytes into = me.buffer(mib);
    for (std::uint64_t count = 1; count <= 5; ++count) {
      ASSERT_EQ(reader.wait(reader.read(into, remote, 0), patience).status, Status::ok);
      EXPECT_EQ(target.region->counts().reads, count);
    }
  });
}

}  // namespace
}  // namespace polyrail::test
