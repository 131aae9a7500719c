// Who keeps regions and allocated memory alive, across forks and threads, and that they then go.
#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "support/inspect.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

constexpr std::size_t size = sanitized ? mib : 4 * mib;

WAY_SUITE(Forking, idle({Route::mapped, Route::attach, Route::tcp}));

TEST_P(Forking, AChildNeitherRevokesNorFreesNorUsesWhatItInherited) {
  run([](Party& me, Other& other) {
    Memory memory = me.context.allocate(size);
    fill(memory.bytes(), 1);
    const Target ours = me.expose(route() == Route::mapped ? memory.bytes() : me.buffer(size, 1));
    const Target theirs = other.expose_and_use(size);
    const auto read_ours = [=](Party& party) {
      const Bytes into = party.buffer(size);
      return party.outcome(party.endpoint.read(into, party.import(ours), 0)) == Status::ok &&
             holds(into, 1);
    };
    EXPECT_TRUE(other(read_ours));

    Child([&](Line&) {
      Endpoint& endpoint = me.endpoint;
      EXPECT_EQ(endpoint.write(memory.bytes(), theirs.remote, 0).status, Status::forked);
      EXPECT_EQ(endpoint.atomic(theirs.remote, 0, AtomicOp::add, 1).status, Status::forked);
      EXPECT_EQ(endpoint.notify(me.peer, 1).status, Status::forked);
      EXPECT_EQ(endpoint.flush(any_peer).status, Status::forked);
      EXPECT_EQ(endpoint.release(theirs.remote), Status::forked);
      EXPECT_EQ(endpoint.revoke(*ours.region).status, Status::forked);
      EXPECT_EQ(ours.region->revoke(patience), Status::forked);
      EXPECT_EQ(thrown_by([&] { me.import(theirs); }), Status::forked);
      EXPECT_EQ(thrown_by([&] { me.expose(memory.bytes()); }), Status::forked);
      EXPECT_EQ(thrown_by([&] { me.allocated(size); }), Status::forked);
      EXPECT_TRUE(holds(memory.bytes(), 1));
      *ours.region = Region();
      memory = Memory();
      exit_now();  // the leak checker would miss the threads that fork left behind
    }).join();

    EXPECT_TRUE(holds(memory.bytes(), 1));
    EXPECT_TRUE(other(read_ours));
    EXPECT_TRUE(other.blank(theirs.bytes));
    other.expect_usable();
  });
}

// The shared memory that this process keeps alive, by a mapping or by a descriptor.
std::size_t shared_bytes() {
  std::size_t kibs = 0;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "RssShmem:";) {
  }
  status >> kibs;
  std::size_t bytes = kibs * kib;
  for (const int fd : open_descriptors()) {
    const std::string path = "/proc/self/fd/" + std::to_string(fd);
    std::error_code closed;
    struct stat file{};
    if (std::filesystem::read_symlink(path, closed).string().starts_with("/memfd:") &&
        stat(path.c_str(), &file) == 0) {
      bytes += file.st_blocks * 512;
    }
  }
  return bytes;
}

WAY_SUITE(Allocations, idle({Route::mapped}));

TEST_P(Allocations, AreBlankAndPageAlignedEvenWhenTheyFollowOneThatWasUsed) {
  run([](Party& me, Other&) {
    for (const std::size_t bytes : {std::size_t{1}, std::size_t{1}, large, large}) {
      const Memory memory = me.context.allocate(bytes);
      ASSERT_EQ(memory.bytes().size(), bytes);
      EXPECT_EQ(address_of(memory.bytes()) % sysconf(_SC_PAGESIZE), 0U);
      EXPECT_TRUE(blank(memory.bytes()));
      fill(memory.bytes(), 1);
    }
  });
}

TEST_P(Allocations, LastAsLongAsARegionInThemAndAreThenGivenBackThoughAPeerHadMappedThem) {
  static constexpr std::size_t bytes = 16 * mib;
  run([](Party& me, Other& initiator) {
    initiator.expect_usable();
    const auto theirs = [&] { return initiator([](Party&) { return shared_bytes(); }); };
    const std::size_t ours_before = shared_bytes();
    const std::size_t theirs_before = theirs();
    Memory memory = me.context.allocate(bytes);
    const Target exposed = me.expose(memory.bytes());
    memory = Memory();
    EXPECT_EQ(initiator([=](Party& party) {
                const Bytes source = party.ordinary(bytes);
                fill(source, 1);
                return party.outcome(party.endpoint.write(source, party.import(exposed), 0));
              }),
              Status::ok);
    EXPECT_TRUE(holds(exposed.bytes, 1));
    EXPECT_GT(theirs(), theirs_before + (bytes / 2));

    *exposed.region = Region();
    await("the owner to let go", [&] { return shared_bytes() < ours_before + (bytes / 4); });
    await("the peer to let go", [&] { return theirs() < theirs_before + (bytes / 4); });
  });
}

WAY_SUITE(Cycles, idle({Route::mapped, Route::attach, Route::tcp}));

TEST_P(Cycles, OfExposingUsingAndRevokingLeaveNothingBehindOnEitherSide) {
  struct Usage {
    std::size_t descriptors = open_descriptors().size();
    std::size_t mappings = shared_mappings().size();
    std::size_t resident = resident_bytes();

    [[nodiscard]] bool near(const Usage& before, std::size_t kept_mappings = 0) const {
      return descriptors <= before.descriptors + 2 && mappings <= before.mappings + kept_mappings &&
             (sanitized || resident < before.resident + (4 * mib));
    }
  };
  static constexpr std::size_t bytes = 64 * kib;
  static constexpr std::size_t batch = 50;
  run([](Party& me, Other& initiator) {
    const Bytes source = initiator([](Party& party) { return party.buffer(bytes, 1); });
    const Bytes ordinary = me.ordinary(bytes);
    const auto cycle = [&](std::uint64_t first) {
      std::vector<Region> regions;
      for (std::uint64_t id = first; id < first + batch; ++id) {
        const Memory memory = route() == Route::mapped ? me.context.allocate(bytes) : Memory();
        regions.push_back(me.context.expose(route() == Route::mapped ? memory.bytes() : ordinary,
                                            Access::all, {.id = id}));
      }
      initiator([=](Party& party) {
        for (std::uint64_t id = first; id < first + batch; ++id) {
          const Remote remote = party.endpoint.import(party.peer, id);
          ASSERT_TRUE(party.endpoint.write(source, remote, 0, {.silent = true}));
          ASSERT_EQ(party.endpoint.release(remote), Status::ok);
        }
        ASSERT_EQ(party.outcome(party.endpoint.flush(party.peer)), Status::ok);
      });
    };
    cycle(0);
    const Usage ours;
    const Usage theirs = initiator([](Party&) { return Usage(); });
    for (std::uint64_t i = 1; i <= (sanitized ? 4 : 20); ++i) cycle(i * batch);
    // Enough for a small leak to show.
    for (int i = 0; i < (sanitized ? 100 : 100'000); ++i) {
      std::ignore = me.context.expose(ordinary, Access::all);
    }
    await("the owner's resources", [&] { return Usage().near(ours); });
    // A peer may keep some mappings of memory that has been freed, which hold no pages.
    await("the initiator's resources",
          [&] { return initiator([=](Party&) { return Usage().near(theirs, 256); }); });
  });
}

WAY_SUITE(Threads, every_route());

// Both ends are in this process, so that the thread sanitizer sees both.
TEST_P(Threads, MayExposeAndRevokeWhileOthersMoveBytes) {
  static constexpr std::size_t bytes = 200 * kib;
  static constexpr std::uint64_t threads = 2;
  static constexpr std::uint64_t generations = sanitized ? 15 : 60;
  run([&](Party& me, Other&) {
    const Context far = route() == Route::self ? me.context : Context(config);
    const Endpoint server(me.context);
    Endpoint shared(far, {.shared = true});
    const Peer peer = shared.add_peer(route() == Route::self ? shared.address() : server.address());
    std::atomic<bool> done = false;
    Counter counter;

    const auto use = [&](std::uint64_t id) {
      const Remote remote = shared.import(peer, id);
      const Buffer source = pattern(bytes, 1);
      for (std::size_t round = 0; !done; ++round) {
        const ConstBytes from = ConstBytes(source).first(round % 2 == 0 ? bytes : small);
        const Status status =
            shared.wait(shared.write(from, remote, 0, {.counter = &counter}), patience).status;
        ASSERT_TRUE(status == Status::ok || status == Status::revoked ||
                    status == Status::stale_key || status == Status::unknown_region)
            << to_string(status);
        if (status != Status::ok) std::this_thread::yield();
      }
    };
    const auto own = [&](std::uint64_t id, const std::array<Bytes, 2>& buffers) {
      for (std::uint64_t i = 0; i < generations; ++i) {
        const Bytes buffer = buffers.at(i % 2);
        ASSERT_TRUE(holds(buffer, 2));
        Region region = me.context.expose(buffer, Access::all, {.id = id, .counted = true});
        await("a write", [&] { return region.counts().writes != 0; });
        const std::jthread rival([&] { EXPECT_EQ(region.revoke(patience), Status::ok); });
        ASSERT_EQ(region.revoke(patience), Status::ok);
        fill(buffer, 2);
      }
    };

    std::vector<std::jthread> users;
    {
      std::vector<std::jthread> owners;
      for (std::uint64_t id = 0; id < threads; ++id) {
        users.emplace_back(use, id);
        owners.emplace_back(own, id, std::array{me.buffer(bytes, 2), me.buffer(bytes, 2)});
      }
    }
    done = true;
  });
}

}  // namespace
}  // namespace polyrail::test
