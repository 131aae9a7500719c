// KNEM pins only what a peer needs, only while that is right, and never harms a forked child.
#include <gmock/gmock.h>

#include "models/disk_file.h"
#include "support/inspect.h"
#include "system/knem/party.h"

namespace polyrail::test {
namespace {

void await_no_pins() {
  await("the pins to go", [] { return knem_counts().pinned_bytes == 0; });
}

// The thread sanitizer cannot see that the line orders a party with its service thread.
void meet_in_order(Party& party) {
  EXPECT_TRUE(party.endpoint.poll({}).empty());
  party.meet();
  EXPECT_TRUE(party.endpoint.poll({}).empty());
}

void write_pattern(Party& party, Remote remote, std::size_t size, std::uint64_t seed) {
  const Buffer source = pattern(size, seed);
  EXPECT_EQ(party.outcome(party.endpoint.write(source, remote, 0)), Status::ok);
}

TEST(KnemPins, AreNotMadeForARegionThatAttachReaches) {
  isolated([] {
    load_knem();
    play(
        {.rails = "shm"},
        [](Party& party) {
          write_pattern(party, party.import(), mib, 1);
          EXPECT_EQ(knem_counts().pinned_bytes, 0U);
          party.meet();
        },
        [](Party& party) {
          const Pages pages((mib / page) + 1);
          checked(mprotect(pages.at(mib / page).data(), page, PROT_NONE), "mprotect");
          const Region region = party.publish(pages.all());
          meet_in_order(party);
          EXPECT_TRUE(holds(pages.all().first(mib), 1));
        });
  });
}

TEST(KnemPins, OfEachRegionLastFromItsFirstUseToItsRevocation) {
  run(
      [](Party& party) {
        for (int round = 0; round < 2; ++round) {
          EXPECT_EQ(party.endpoint.path(party.import(), Operation::write, mib).method, "knem");
          party.meet();
        }
      },
      [](Party& party) {
        Buffer buffer(mib);
        for (int round = 0; round < 2; ++round) {
          Region region = party.context.expose(buffer, Access::read_write);
          EXPECT_EQ(knem_counts().pinned_bytes, 0U);
          party.line.put_bytes(region.key());
          party.meet();
          EXPECT_EQ(knem_counts().pinned_bytes, mib);
          EXPECT_EQ(region.revoke(patience), Status::ok);
          EXPECT_EQ(knem_counts().pinned_bytes, 0U);
        }
      });
}

TEST(KnemPins, GoAfterAnUnmappingOrAForkWithNoFurtherCall) {
  run(
      [](Party& party) {
        const Pages pages(mib / page);
        for (const bool forks : {false, true}) {
          fill(pages.all(), 1);
          party.send_from(pages.all(), 1);
          EXPECT_GE(knem_counts().pinned_bytes, mib);
          if (forks) {
            Child([](Line&) { exit_now(); }).join();
          } else {
            map_at(pages.all());
          }
          await_no_pins();
        }
      },
      [](Party& party) {
        const Memory memory = party.context.allocate(mib);  // which needs no pin
        for (int round = 0; round < 2; ++round)
          EXPECT_EQ(party.outcome(party.endpoint.receive(party.peer, 1, memory.bytes())),
                    Status::ok);
      });
}

// The owner forks either before a write, or once the writer is past its last look at the phase.
void fork_around_a_write(bool during) {
  SCOPED_TRACE(during ? "during" : "before");
  constexpr std::size_t size = 32 * kib;
  run(
      [&](Party& party) {
        const Remote remote = party.import();
        EXPECT_EQ(party.endpoint.path(remote, Operation::write, size).method, "knem");
        const auto let_it_fork = [&] {
          party.meet();
          party.meet();
        };
        if (during) before_next_knem_copy(let_it_fork);
        if (!during) let_it_fork();
        write_pattern(party, remote, size, 2);
        EXPECT_EQ(party.endpoint.path(remote, Operation::write, size).method, "knem");
        EXPECT_EQ(party.endpoint.statistics().peers.at(0).fallbacks, during ? 1U : 0U);
        party.meet();
      },
      [](Party& party) {
        Buffer buffer = pattern(size, 1);
        const Region region = party.publish(buffer);
        party.meet();
        Child child([&](Line& line) {
          line.meet();
          line.meet();
          EXPECT_TRUE(holds(buffer, 1));
          exit_now();
        });
        child.line().meet();
        party.meet();
        meet_in_order(party);
        child.line().meet();
        EXPECT_TRUE(holds(buffer, 2));
        await("the old pin to go", [] { return knem_counts().pinned_bytes == size; });
      });
}

TEST(KnemPins, NeverLeadAWriteIntoAForkedChild) {
  for (const bool during : {false, true}) fork_around_a_write(during);
}

TEST(KnemPins, ThatAForkSpoilsYieldToAttachWithNoWarning) {
  isolated([] {
    load_knem();
    play(
        {.rails = "shm", .shm_copy = ShmCopy::knem, .strict = true},
        [](Party& party) {
          const Remote remote = party.import();
          const CapturedLog log;
          before_next_knem_copy([&] {
            party.meet();
            party.meet();
          });
          write_pattern(party, remote, 32 * kib, 1);
          EXPECT_EQ(log.text(), "");
          party.meet();
        },
        [](Party& party) {
          Buffer buffer(32 * kib);
          const Region region = party.publish(buffer);
          party.meet();
          Child([](Line&) { exit_now(); }).join();
          party.meet();
          party.meet();
          EXPECT_TRUE(holds(buffer, 1));
        });
  });
}

TEST(KnemPins, DoNotHideAStoreToMemoryThatWasReadOnly) {
  run(
      [](Party& party) {
        const Remote remote = party.import();
        const CapturedLog log;
        Buffer buffer(mib);
        for (const std::uint64_t seed : {1, 2}) {
          EXPECT_EQ(party.outcome(party.endpoint.read(buffer, remote, 0)), Status::ok);
          EXPECT_TRUE(holds(buffer, seed));
          party.meet();
          party.meet();
        }
        EXPECT_EQ(log.lines_with("private and read-only"), 1U);
      },
      [](Party& party) {
        const Pages pages(mib / page);
        fill(pages.all(), 1);
        checked(mprotect(pages.all().data(), mib, PROT_READ), "mprotect");
        const Region region = party.context.expose(pages.all(), Access::read);
        party.line.put_bytes(region.key());
        meet_in_order(party);
        checked(mprotect(pages.all().data(), mib, PROT_READ | PROT_WRITE), "mprotect");
        fill(pages.all(), 2);
        for (int i = 0; i < 3; ++i) meet_in_order(party);
      });
}

TEST(KnemPins, DoNotHideAWriteToAFileFromMsync) {
  run(
      [](Party& party) {
        write_pattern(party, party.import(), mib, 1);
        party.meet();
      },
      [](Party& party) {
        const DiskFile file(mib);
        const Region region = party.publish(file.all());
        meet_in_order(party);
        EXPECT_TRUE(holds(file.all(), 1));
        EXPECT_EQ(knem_counts().unflushable_bytes, 0U);
      });
}

TEST(KnemPins, AreNotKeptForARemappableRegion) {
  run(
      [](Party& party) {
        const Remote remote = party.import();
        for (const std::uint64_t seed : {1, 2}) {
          write_pattern(party, remote, mib, seed);
          party.meet();
          party.meet();
        }
      },
      [](Party& party) {
        const Pages pages(mib / page);
        const Region region =
            party.context.expose(pages.all(), Access::write, {.remappable = true});
        party.line.put_bytes(region.key());
        for (const std::uint64_t seed : {1, 2}) {
          meet_in_order(party);
          EXPECT_TRUE(holds(pages.all(), seed));
          map_at(pages.all());
          meet_in_order(party);
        }
      });
}

}  // namespace
}  // namespace polyrail::test
