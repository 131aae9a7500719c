// Which receive takes which message.
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr std::uint64_t all_bits = ~std::uint64_t{0};

PATH_SUITE(Matching, every_path);

TEST_P(Matching, EveryBitOfTheTagCounts) {
  run(
      [](Side& side) {
        side.send(0, small);
        for (unsigned bit = 0; bit < 64; ++bit) side.send(std::uint64_t{1} << bit, small);
        side.send(all_bits, small);
      },
      [](Side& side) {
        side.receive(all_bits, small);
        for (unsigned bit = 64; bit-- > 0;) side.receive(std::uint64_t{1} << bit, small);
        side.receive(0, small);
      });
}

TEST_P(Matching, IgnoredBitsNeedNotMatchAndTheRealTagIsReported) {
  run(
      [](Side& side) {
        side.meet();
        for (const std::uint64_t tag : {0x2a1U, 0x1a2U, 0x1b1U, 0x1c1U}) side.send(tag, 0);
      },
      [](Side& side) {
        const Request early = side.endpoint.receive(side.peer, 0x1f1, {}, {.ignore = 0x0f0});
        side.meet();
        const Completion received = side.finish(early);
        EXPECT_EQ(received.tag, 0x1b1U);
        EXPECT_TRUE(received.tagged);
        side.arrival(0x1c1);
        const auto take = [&](std::uint64_t tag, std::uint64_t ignore) {
          return side.finish(side.endpoint.receive(side.peer, tag, {}, {.ignore = ignore})).tag;
        };
        EXPECT_EQ(take(0x101, 0x0f0), 0x1c1U);
        EXPECT_EQ(take(0, all_bits), 0x2a1U);
        EXPECT_EQ(take(0, all_bits), 0x1a2U);
      });
}

TEST_P(Matching, TaggedAndUntaggedMessagesNeverMatchEachOther) {
  run(
      [](Side& side) {
        side.meet();
        EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, untagged, pattern(small, 9))),
                  Status::ok);
        side.meet();
        side.send(0, small);
      },
      [](Side& side) {
        const Request any_tag = side.endpoint.receive(any_peer, 0, {}, {.ignore = all_bits});
        side.meet();
        side.arrival(untagged);
        EXPECT_EQ(side.endpoint.peek(side.peer, 0, {.ignore = all_bits}).status, Status::not_found);
        EXPECT_EQ(side.endpoint.cancel(any_tag), Status::ok);

        Buffer buffer(small);
        const Completion received = side.finish(side.endpoint.receive(side.peer, untagged, buffer));
        EXPECT_FALSE(received.tagged);
        EXPECT_TRUE(holds(buffer, 9));

        const Request no_tag = side.endpoint.receive(any_peer, untagged, {});
        side.meet();
        side.receive(0, small);
        EXPECT_EQ(side.endpoint.cancel(no_tag), Status::ok);
      });
}

TEST_P(Matching, AnInternalTagMatchesOnlyItselfWhateverIsIgnored) {
  static constexpr std::array sizes{small, large};
  static constexpr std::array tags{Tag::internal(5), Tag::internal(all_bits), untagged, Tag(5)};
  run(
      [](Side& side) {
        for (const std::size_t size : sizes) {
          for (int round = 0; round < 2; ++round) {
            side.meet();
            std::vector<Buffer> buffers;
            std::vector<Request> sends;
            for (const Tag tag : tags) {
              const Buffer& buffer = buffers.emplace_back(pattern(size, sends.size()));
              sends.push_back(side.endpoint.send(side.peer, tag, buffer));
            }
            for (const Request send : sends) EXPECT_EQ(side.outcome(send), Status::ok);
          }
        }
      },
      [](Side& side) {
        for (const std::size_t size : sizes) {
          for (const bool is_late : {false, true}) {
            if (is_late) {
              side.meet();
              side.arrival(tags.back());
              EXPECT_EQ(side.endpoint.peek(any_peer, Tag::internal(4), {.ignore = all_bits}).status,
                        Status::not_found);
            }
            std::vector<Buffer> buffers(tags.size(), Buffer(size));
            std::vector<Request> receives(tags.size());
            for (std::size_t i = tags.size(); i-- != 0;)
              receives[i] =
                  side.endpoint.receive(any_peer, tags[i], buffers[i], {.ignore = all_bits});
            if (!is_late) side.meet();
            for (std::size_t i = 0; i < tags.size(); ++i) {
              const Completion received = side.finish(receives[i]);
              EXPECT_EQ(received.tagged, tags[i].tagged());
              EXPECT_EQ(received.tag, tags[i].value());
              EXPECT_TRUE(holds(buffers[i], i));
            }
          }
        }
      });
}

TEST_P(Matching, TheEarliestPostedReceiveWinsWhateverItsKind) {
  static constexpr std::array<unsigned, 12> kinds{0, 1, 2, 3, 3, 2, 1, 0, 2, 0, 3, 1};
  run(
      [](Side& side) {
        side.meet();
        for (std::size_t i = 0; i < kinds.size(); ++i)
          side.send(7, 0, {.data = i, .has_data = true});
      },
      [](Side& side) {
        std::vector<Request> requests;
        for (const unsigned kind : kinds) {
          const Peer from = (kind & 1U) != 0 ? any_peer : side.peer;
          requests.push_back(side.endpoint.receive(from, 7, {}, {.ignore = kind & 2U}));
        }
        side.meet();
        for (std::size_t i = 0; i < kinds.size(); ++i) EXPECT_EQ(side.finish(requests[i]).data, i);
      });
}

TEST_P(Matching, PeekDescribesAMessageAndLeavesItThere) {
  run(
      [](Side& side) {
        side.meet();
        for (const std::size_t size : {small, large})
          side.send(5, size, {.data = 6, .has_data = true});
      },
      [](Side& side) {
        EXPECT_EQ(side.endpoint.peek(side.peer, 5).status, Status::not_found);
        side.meet();
        for (const std::size_t size : {small, large}) {
          side.arrival(5);
          const Message message = side.endpoint.peek(any_peer, 4, {.ignore = 1});
          ASSERT_EQ(message.status, Status::ok);
          EXPECT_EQ(message.peer, side.peer);
          EXPECT_EQ(message.tag, 5U);
          EXPECT_EQ(message.bytes, size);
          EXPECT_TRUE(message.has_data && message.data == 6);
          EXPECT_EQ(message.claim, Claim::none);
          side.receive(5, size);
        }
      });
}

TEST_P(Matching, AClaimedMessageGoesOnlyToItsClaim) {
  run(
      [](Side& side) {
        for (const std::size_t size : {small, large}) {
          const Buffer claimed = pattern(size, 9);
          const Request request = side.endpoint.send(side.peer, 1, claimed);
          side.send(1, small);
          EXPECT_EQ(side.outcome(request), Status::ok);
        }
      },
      [](Side& side) {
        for (const std::size_t size : {small, large}) {
          const Claim claim = side.arrival(1, {.claim = true}).claim;
          side.receive(1, small);
          Buffer buffer(size);
          const std::array halves{Bytes(buffer).first(size / 2), Bytes(buffer).subspan(size / 2)};
          const Completion received =
              side.finish(size == small ? side.endpoint.receive(claim, buffer)
                                        : side.endpoint.receive_parts(claim, halves));
          EXPECT_EQ(received.status, Status::ok);
          EXPECT_EQ(received.peer, side.peer);
          EXPECT_TRUE(holds(buffer, 9));
          EXPECT_FALSE(side.endpoint.receive(claim, buffer));
          EXPECT_NE(side.endpoint.discard(claim), Status::ok);
        }
      });
}

TEST_P(Matching, ADiscardedMessageCountsAsReceived) {
  run(
      [](Side& side) {
        for (const std::size_t size : {small, large}) {
          const Buffer buffer(size);
          const Request request =
              side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
          EXPECT_EQ(side.outcome(request), Status::ok);
        }
        side.send(1, 8);
      },
      [](Side& side) {
        for (int i = 0; i < 2; ++i) {
          EXPECT_EQ(side.endpoint.discard(side.arrival(1, {.claim = true}).claim), Status::ok);
        }
        side.receive(1, 8);
      });
}

PATH_SUITE(Unmatched, (std::array{Path::shm_attach, Path::tcp4, Path::self}));

TEST_P(Unmatched, AMillionMessagesNeverBlockOneThatCanMatch) {
  static constexpr std::uint64_t count = sanitized ? 100'000 : 1'000'000;
  static constexpr std::uint64_t taken = 30'000;  // enough to pass the eager credit
  run(
      [](Side& side) {
        std::vector<std::uint64_t> numbers(count);
        const Deadline deadline("room to send", 2 * patience);
        for (std::uint64_t i = 0; i < count;) {
          numbers[i] = i;
          const auto bytes = std::as_bytes(std::span(&numbers[i], 1));
          const Request request = side.endpoint.send(side.peer, 1, bytes, {.silent = true});
          if (request) {
            ++i;
            continue;
          }
          ASSERT_EQ(request.status, Status::busy);
          side.endpoint.poll({});
          deadline.check();
        }
        await("room to send",
              [&] { return side.endpoint.send(side.peer, 2, {}, {.silent = true}); });
        side.send(3, large);
        side.meet();
        const std::uint64_t within_credit = 4 * mib / 320;
        EXPECT_GE(side.endpoint.close(0s).undelivered, count - taken - within_credit);
      },
      [](Side& side) {
        side.receive(2, 0);
        side.receive(3, large);
        constexpr std::size_t window = 1000;
        std::vector<std::uint64_t> numbers(window);
        std::vector<Request> requests(window);
        for (std::uint64_t first = 0; first < taken; first += window) {
          for (std::size_t i = 0; i < window; ++i) {
            const auto bytes = std::as_writable_bytes(std::span(&numbers[i], 1));
            requests[i] = side.endpoint.receive(side.peer, 1, bytes);
          }
          for (std::size_t i = 0; i < window; ++i) {
            ASSERT_EQ(side.outcome(requests[i]), Status::ok);
            ASSERT_EQ(numbers[i], first + i);
          }
        }
        side.meet();
      });
}

PATH_SUITE(Sources, remote_paths);

TEST_P(Sources, ADirectedReceiveTakesOnlyItsPeersMessages) {
  const auto send_twice = [](Side& side) {
    side.meet();
    side.send(1, small);
    side.send(1, small);
  };
  on_path([&] {
    Child first = spawn(config, send_twice);
    Child second = spawn(config, send_twice);
    Side one(config, first.line());
    Side two = one.beside(second.line());
    Endpoint& endpoint = one.endpoint;
    Buffer buffer(small);

    const Request from_two = endpoint.receive(two.peer, 1, buffer);
    one.meet();
    one.arrival(1);
    EXPECT_TRUE(two.pending(from_two));
    two.meet();
    EXPECT_EQ(two.finish(from_two).peer, two.peer);

    two.arrival(1);
    EXPECT_EQ(one.finish(endpoint.receive(any_peer, 1, buffer)).peer, one.peer) << "is the oldest";
    one.receive(1, small);
    EXPECT_EQ(one.finish(endpoint.receive(any_peer, 1, buffer)).peer, two.peer);
    one.line.hang_up();
    two.line.hang_up();
  });
}

PATH_SUITE(ReceiveMany, remote_paths);

TEST_P(ReceiveMany, PacksMessagesUntilTooLittleIsLeft) {
  static constexpr std::array<std::size_t, 5> sizes{3, 0, large, 8, small};
  run(
      [](Side& side) {
        for (const std::size_t size : sizes) {
          side.send(size, size);
          if (size == 0) side.meet();
        }
        side.send(1, 1);
      },
      [](Side& side) {
        side.meet();
        side.arrival(0);  // so the first two messages wait for the buffer, and it for the others
        Buffer buffer(large + 200);
        const ReceiveOptions options{.context = &buffer, .ignore = all_bits};
        ASSERT_TRUE(side.endpoint.receive_many(side.peer, 0, buffer, 128, options));
        // A large message may complete after small ones that matched later.
        std::map<std::size_t, std::ptrdiff_t> offsets;
        for (std::size_t i = 0; i < sizes.size(); ++i) {
          const Completion received = side.next();
          ASSERT_EQ(received.status, Status::ok);
          ASSERT_EQ(received.operation, Operation::receive);
          EXPECT_EQ(received.context, &buffer);
          EXPECT_TRUE(holds({received.buffer, received.bytes}, received.tag));
          offsets[received.bytes] = received.buffer - buffer.data();
        }
        constexpr std::ptrdiff_t after_large = 16 + ((large + 7) / 8 * 8);
        EXPECT_EQ(offsets,
                  (decltype(offsets){
                      {3, 0}, {0, 8}, {large, 16}, {8, after_large}, {small, after_large + 8}}));
        const Completion release = side.next();
        EXPECT_EQ(release.operation, Operation::release);
        EXPECT_EQ(release.status, Status::ok);
        EXPECT_EQ(release.context, &buffer);
        side.receive(1, 1);
      });
}

TEST_P(ReceiveMany, LeavesAMessageThatDoesNotFitToTheNextReceive) {
  run(
      [](Side& side) {
        side.meet();
        side.send(1, small);
        side.send(1, small);
      },
      [](Side& side) {
        Buffer buffer(small + 50);
        Buffer further(small);
        const Request many = side.endpoint.receive_many(side.peer, 1, buffer, 1);
        const Request single = side.endpoint.receive(side.peer, 1, further);
        side.meet();
        EXPECT_EQ(side.outcome(single), Status::ok);
        EXPECT_TRUE(holds(further, 1));
        EXPECT_EQ(side.finish(many).operation, Operation::release);
        EXPECT_EQ(side.next().buffer, buffer.data());
        EXPECT_TRUE(blank(Bytes(buffer).subspan(small)));
      });
}

TEST_P(ReceiveMany, IsReleasedByCancel) {
  run([](Side& side) { side.send(1, small); },
      [](Side& side) {
        Buffer buffer(kib);
        const Request many = side.endpoint.receive_many(any_peer, 1, buffer, 1);
        EXPECT_EQ(side.next().operation, Operation::receive);
        EXPECT_EQ(side.endpoint.cancel(many), Status::ok);
        const Completion release = side.next();
        EXPECT_EQ(release.operation, Operation::release);
        EXPECT_EQ(release.status, Status::cancelled);
      });
}

}  // namespace
}  // namespace polyrail::test
