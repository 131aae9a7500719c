// Transfers go by KNEM where they should, and by another way where it is absent or fails.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "support/inspect.h"
#include "support/pages.h"
#include "system/knem/party.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;

const std::size_t mib_of_pages = mib / page;

// Returns how many of its 2 * large bytes were copied directly.
std::uint64_t exchange(Party& party) {
  const std::uint64_t before = party.direct();
  const Buffer buffer = pattern(large, 1);
  const Request request = party.endpoint.send(party.peer, 1, buffer);
  party.receive(1, large);
  EXPECT_EQ(party.outcome(request), Status::ok);
  return party.direct() - before;
}

TEST(Knem, CarriesLargeMessagesBothWaysEvenInStrictMode) {
  const auto script = [](Party& party) {
    const Path path = party.endpoint.path(party.peer, Buffer(large));
    EXPECT_EQ(path.status, Status::ok);
    EXPECT_EQ(path.method, "knem");
    EXPECT_TRUE(path.direct);
    EXPECT_FALSE(path.fallback);
    const std::uint64_t before = knem_counts().bytes_copied;
    party.meet();
    EXPECT_EQ(exchange(party), 2 * large);
    EXPECT_EQ(knem_counts().bytes_copied - before, 2 * large);
    EXPECT_EQ(party.cache().name, "knem");
  };
  run(script, script, {.strict = true});
}

TEST(Knem, YieldsToAttachUnlessItIsAskedFor) {
  for (const ShmCopy setting : {ShmCopy::automatic, ShmCopy::knem}) {
    const auto script = [&](Party& party) {
      exchange(party);
      EXPECT_EQ(party.endpoint.path(party.peer, Buffer(large)).method,
                setting == ShmCopy::knem ? "knem" : "attach");
      EXPECT_EQ(knem_counts().bytes_copied >= 2 * large, setting == ShmCopy::knem);
    };
    isolated([&] {
      load_knem();
      play({.rails = "shm", .shm_copy = setting}, script, script);
    });
  }
}

TEST(Knem, WritesAndReadsARegionOfSeveralBuffersWhileItsOwnerIsStopped) {
  constexpr std::size_t split = mib + 77;
  run(
      [](Party& party) {
        const Remote remote = party.import();
        EXPECT_EQ(party.endpoint.path(remote, Operation::write, large).method, "knem");
        party.other->stop();
        Buffer buffer(large);
        EXPECT_EQ(party.outcome(party.endpoint.read(buffer, remote, 0)), Status::ok);
        EXPECT_TRUE(holds(buffer, 1));
        fill(buffer, 2);
        EXPECT_EQ(party.outcome(party.endpoint.write(buffer, remote, 0)), Status::ok);
        EXPECT_EQ(party.outcome(party.endpoint.write(buffer, remote, 1)), Status::out_of_bounds);
        EXPECT_EQ(party.direct(), 2 * large);
        party.other->resume();
        party.meet();
      },
      [](Party& party) {
        const Buffer whole = pattern(large, 1);
        Buffer front(whole.begin(), whole.begin() + split);
        Buffer back(whole.begin() + split, whole.end());
        Region region =
            party.context.expose(std::array{Bytes(front), Bytes(back)}, Access::read_write);
        party.line.put_bytes(region.key());
        party.meet();
        EXPECT_EQ(region.revoke(patience), Status::ok);
        front.insert(front.end(), back.begin(), back.end());
        EXPECT_TRUE(holds(front, 2));
      });
}

TEST(Knem, MovesShuffledPagesWithTheTargetPolling) {
  constexpr std::size_t page_bytes = 32 * kib;
  constexpr std::size_t count = 128;
  std::vector<std::uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  run(
      [&](Party& party) {
        const Remote remote = party.import();
        std::vector<std::uint32_t> plain = order;
        std::ranges::sort(plain);
        EXPECT_EQ(
            party.endpoint
                .path(remote, Operation::write, count * page_bytes, {.piece_bytes = page_bytes})
                .method,
            "knem");
        const Buffer source = pattern(count * page_bytes, 1);
        Buffer back(source.size());
        const PageLayout layout{.page_bytes = page_bytes};
        EXPECT_EQ(party.outcome(party.endpoint.write_pages(source, plain, remote, order, layout)),
                  Status::ok);
        EXPECT_EQ(party.outcome(
                      party.endpoint.read_pages(back, plain, remote, order, layout, {.notify = 7})),
                  Status::ok);
        EXPECT_TRUE(holds(back, 1));
        EXPECT_EQ(party.direct(), 2 * source.size());
        EXPECT_GE(knem_counts().bytes_copied, 2 * source.size());
      },
      [&](Party& party) {
        Buffer buffer(count * page_bytes);
        const Region region = party.publish(buffer);
        EXPECT_EQ(party.next().data, 7U);
        Buffer gathered;
        for (const std::uint32_t index : order) {
          const auto one = Bytes(buffer).subspan(index * page_bytes, page_bytes);
          gathered.insert(gathered.end(), one.begin(), one.end());
        }
        EXPECT_TRUE(holds(gathered, 1));
      },
      {.spin = patience});
}

TEST(Knem, FollowsBuffersThatAreUnmappedAndMappedAgainOnBothSides) {
  const auto each_round = [](Party& party, const std::function<void(Bytes, std::uint64_t)>& move) {
    const Pages pages(2 * mib_of_pages);
    for (std::uint64_t round = 0; round < 4; ++round) {
      move(pages.all(), round);
      if (round == 0) continue;
      checked(munmap(pages.all().data(), pages.all().size()), "munmap");
      map_at(pages.all());
    }
    EXPECT_EQ(party.direct(), 4 * pages.all().size());
    EXPECT_EQ(party.cache().hits, 1U);
    EXPECT_EQ(party.cache().invalidations, 3U);
  };
  run(
      [&](Party& party) {
        each_round(party, [&](Bytes buffer, std::uint64_t tag) {
          fill(buffer, tag);
          party.send_from(buffer, tag);
        });
      },
      [&](Party& party) {
        each_round(party, [&](Bytes buffer, std::uint64_t tag) {
          EXPECT_EQ(party.outcome(party.endpoint.receive(party.peer, tag, buffer)), Status::ok);
          EXPECT_TRUE(holds(buffer, tag));
        });
      });
}

void fork_a_bystander() {
  Child([](Line&) { exit_now(); }).join();
}

TEST(Knem, FollowsABufferThatIsStoredToAfterAFork) {
  run(
      [](Party& party) {
        Buffer buffer(large);
        for (const std::uint64_t tag : {1, 2}) {
          fill(buffer, tag);
          party.send_from(buffer, tag);
          fork_a_bystander();
        }
      },
      [](Party& party) {
        for (const std::uint64_t tag : {1, 2}) party.receive(tag, large);
      });
}

TEST(Knem, FollowsARegionThatIsStoredToAfterAFork) {
  run(
      [](Party& party) {
        Buffer buffer(large);
        const Region region = party.publish(buffer);
        party.meet();
        fork_a_bystander();
        fill(buffer, 1);
        // The thread sanitizer cannot see that the line orders us with our service thread.
        EXPECT_TRUE(party.endpoint.poll({}).empty());
        party.meet();
        party.meet();
        EXPECT_TRUE(party.endpoint.poll({}).empty());
        EXPECT_TRUE(holds(buffer, 2));
      },
      [](Party& party) {
        const Remote remote = party.import();
        EXPECT_EQ(party.endpoint.path(remote, Operation::read, large).method, "knem");
        party.meet();
        party.meet();
        Buffer buffer(large);
        EXPECT_EQ(party.outcome(party.endpoint.read(buffer, remote, 0)), Status::ok);
        EXPECT_TRUE(holds(buffer, 1));
        fill(buffer, 2);
        EXPECT_EQ(party.outcome(party.endpoint.write(buffer, remote, 0)), Status::ok);
        party.meet();
      });
}

TEST(Knem, SendsFromReadOnlyMemory) {
  run(
      [](Party& party) {
        const Pages pages(mib_of_pages);
        fill(pages.all(), 1);
        checked(mprotect(pages.all().data(), mib, PROT_READ), "mprotect");
        party.send_from(pages.all(), 1);
        EXPECT_EQ(party.direct(), mib);
      },
      [](Party& party) { party.receive(1, mib); });
}

TEST(Knem, IsNotWorthRegisteringForASmallMessageButIsOnceThatIsCached) {
  constexpr std::size_t modest = 20 * kib;
  run(
      [](Party& party) {
        const Buffer buffer = pattern(large, 1);
        const ConstBytes start = ConstBytes(buffer).first(modest);
        const Path path = party.endpoint.path(party.peer, start);
        EXPECT_FALSE(path.direct);
        EXPECT_FALSE(path.fallback);
        EXPECT_THAT(path.reason, HasSubstr("registering"));
        party.send_from(start, 1);
        EXPECT_EQ(party.direct() + party.cache().misses, 0U);

        party.send_from(buffer, 1);
        EXPECT_EQ(party.endpoint.path(party.peer, start).method, "knem");
        party.send_from(start, 1);
        EXPECT_EQ(party.direct(), large + modest);
        EXPECT_EQ(party.cache().misses, 1U);
      },
      [](Party& party) {
        for (const std::size_t size : {modest, large, modest}) party.receive(1, size);
      },
      {.strict = true});
}

TEST(Knem, PinsABufferOnceUnlessTheCacheIsOff) {
  for (const CacheMode mode : {CacheMode::off, CacheMode::on, CacheMode::attempt}) {
    run(
        [&](Party& party) {
          const Buffer buffer = pattern(large, 1);
          for (int i = 0; i < 3; ++i) party.send_from(buffer, 1);
          const CacheInfo cache = party.cache();
          EXPECT_EQ(cache.enabled, mode != CacheMode::off);
          EXPECT_EQ(cache.misses, cache.enabled ? 1U : 3U);
          EXPECT_EQ(cache.entries.size(), cache.enabled ? 1U : 0U);
          EXPECT_EQ(party.direct(), 3 * large);
        },
        [](Party& party) { party.receive_all(1, large, 3); }, {.cache = mode});
  }
}

TEST(Knem, WorksWithoutUserfaultfdUnlessTheCacheIsRequired) {
  isolated([] {
    load_knem();
    forbid_attach();
    deny_system_calls({SYS_userfaultfd}, EPERM);
    EXPECT_EQ(thrown_by([] { Context({.cache = CacheMode::on}); }), Status::unsupported);
    const auto script = [](Party& party) {
      EXPECT_EQ(exchange(party), 2 * large);
      EXPECT_THAT(party.cache().detail, HasSubstr("userfaultfd"));
    };
    play({.rails = "shm"}, script, script);
  });
}

TEST(Knem, ThatIsAbsentOrOfAnotherAbiIsListedWithTheReasonAndNotUsed) {
  const std::vector<std::pair<KnemModule, const char*>> cases{{{.open_error = ENOENT}, "modprobe"},
                                                              {{.abi = 0xc}, "ABI 0xc"}};
  for (const auto& each : cases) {
    const auto script = [&](Party& party) {
      const std::vector<RailInfo> rails = party.context.rails();
      const auto knem = std::ranges::find(rails, "knem", &RailInfo::name);
      ASSERT_NE(knem, rails.end());
      EXPECT_FALSE(knem->available);
      EXPECT_THAT(knem->detail, HasSubstr(each.second));
      EXPECT_TRUE(party.context.caches().empty());
      EXPECT_EQ(exchange(party), 0U);
      EXPECT_THAT(party.endpoint.path(party.peer, Buffer(large)).reason, HasSubstr("KNEM"));
    };
    isolated([&] {
      load_knem(each.first);
      forbid_attach();
      play({.rails = "shm"}, script, script);
    });
  }
}

TEST(Knem, ThatFailsLaterLeavesMessagesToTheRingAndSaysSoOnce) {
  for (const bool pinning_fails : {true, false}) {
    const auto script = [&](Party& party) {
      const CapturedLog log;
      party.meet();
      if (pinning_fails) refuse_knem_regions(ENOMEM);
      fail_knem_copies(!pinning_fails);
      party.meet();
      EXPECT_EQ(exchange(party) + exchange(party), 0U);
      EXPECT_EQ(log.lines_with("KNEM failed"), 1U);
    };
    run(script, script);
  }
}

TEST(Knem, ThatFailsLaterLeavesWritesToTheTarget) {
  run(
      [](Party& party) {
        const Remote remote = party.import();
        EXPECT_EQ(party.endpoint.path(remote, Operation::write, large).method, "knem");
        fail_knem_copies(true);
        const Buffer buffer = pattern(large, 1);
        EXPECT_EQ(party.outcome(party.endpoint.write(buffer, remote, 0, {.notify = 1})),
                  Status::ok);
        EXPECT_EQ(party.endpoint.statistics().peers.at(0).fallbacks, 1U);
      },
      [](Party& party) {
        Buffer buffer(large);
        const Region region = party.publish(buffer);
        party.next();
        EXPECT_TRUE(holds(buffer, 1));
      });
}

TEST(Knem, NamesAnotherRealUserAsTheCause) {
  run(
      [](Party& party) {
        pose_as_another_real_user();
        const CapturedLog log;
        party.receive_all(1, large, 2);
        EXPECT_EQ(log.lines_with("different real user ids"), 1U);
      },
      [](Party& party) {
        for (int i = 0; i < 2; ++i) party.send_from(pattern(large, 1), 1);
      });
}

// A peer that is being killed loses its address space and its cookies before its socket closes.
TEST(ExitingPeer, IsNoRefusalOfAttachEvenInStrictMode) {
  isolated([] {
    play(
        {.rails = "shm", .shm_copy = ShmCopy::attach, .strict = true},
        [](Party& party) {
          party.receive(1, large);
          deny_system_calls({SYS_process_vm_readv}, ESRCH);
          party.meet();
          party.receive_all(1, large, 2);
        },
        [](Party& party) {
          party.send_from(pattern(large, 1), 1);
          party.meet();
          for (int i = 0; i < 2; ++i) party.send_from(pattern(large, 1), 1);
        });
  });
}

TEST(ExitingPeer, IsNoRefusalOfKnemEvenInStrictMode) {
  run(
      [](Party& party) {
        forget_knem_cookies();
        party.receive_all(1, large, 2);
      },
      [](Party& party) {
        for (int i = 0; i < 2; ++i) party.send_from(pattern(large, 1), 1);
      },
      {.strict = true});
}

}  // namespace
}  // namespace polyrail::test
