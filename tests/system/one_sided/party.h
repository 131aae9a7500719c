// The parties to a one-sided test. The test's own process tells the others what to do, so that a
// test reads in the order in which things happen.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <new>
#include <type_traits>

#include "support/side.h"

namespace polyrail::test {

// `mapped` has memory from allocate(). The others have ordinary memory.
enum class Route : std::uint8_t { mapped, automatic, attach, bounce, tcp, self };

struct Way {
  Route route;
  bool polling = false;  // whether the others poll between their steps, or make no calls
};
void PrintTo(Way way, std::ostream* out);

std::vector<Way> idle(std::initializer_list<Route> routes);
std::vector<Way> idle_and_polling(std::initializer_list<Route> routes);
// Some idle and some polling, for slow tests.
std::vector<Way> each_route_once();
// Under a sanitizer all tests are slow, and this is the same as that.
std::vector<Way> every_way();
std::vector<Way> remote_ways();
// For tests that a polling target has no bearing on.
std::vector<Way> every_route();
std::vector<Way> remote_routes();

struct Key {
  Key() = default;
  // Empty if it does not fit. Import such a region by its id.
  explicit Key(const Region& region) : size(region.pack_key(room)) {
    if (size > room.size()) size = 0;
  }
  [[nodiscard]] ConstBytes bytes() const { return ConstBytes(room).first(size); }

  std::array<std::byte, 512> room{};
  std::size_t size = 0;
};

// A region, in a form that can pass between processes.
struct Target {
  Bytes bytes{};             // for use at the owner only; the first buffer, if there are several
  Region* region = nullptr;  // likewise
  std::uint64_t id = 0;
  Key key{};
  Remote remote{};  // for use at the party that imported it
};

// A party's memory and regions, which outlive its endpoint.
class Holdings {
 public:
  Holdings(const Config& config, Route route);
  // Expects that the bytes to either side of each buffer are as they were.
  ~Holdings();
  Holdings(const Holdings&) = delete;
  Holdings& operator=(const Holdings&) = delete;

  // All three are blank, and start on a page boundary.
  Bytes ordinary(std::size_t size);
  Bytes allocated(std::size_t size);
  // Of the route's kind.
  Bytes buffer(std::size_t size) { return mapped_ ? allocated(size) : ordinary(size); }
  Bytes buffer(std::size_t size, std::uint64_t seed);

  Target expose(std::span<const Bytes> buffers, Access access = Access::all,
                const RegionOptions& options = {});
  Target expose(Bytes bytes, Access access = Access::all, const RegionOptions& options = {});

  Context context;

 private:
  Bytes guard(Bytes whole);

  bool mapped_;
  std::vector<Memory> allocations_;
  std::vector<Bytes> mappings_;
  std::vector<Bytes> guards_;
  std::deque<Region> regions_;
};

class Party : public Holdings, public Side {
 public:
  // `loop` is the line's far end, for a party that is its own peer.
  Party(const Config& config, Route route, Line& to_peer, const Line* loop = nullptr);

  Remote import(const Target& target) { return endpoint.import(peer, target.key.bytes()); }
  // The status of an operation's completion, which has to have been posted.
  Status completion_of(Request request);
  // The status of one that was cut short. A busy machine can make any such end `unfenced`, and then
  // this drops completions up to its quiet.
  Status settle(Request request);
  // Expects that the next completion is the quiet of an operation with this context.
  void expect_quiet(const void* operation);
  // Makes progress, without taking a completion, until the condition holds.
  void poll_until(const char* what, const std::function<bool()>& condition);
  // All zero if the peer is not connected.
  [[nodiscard]] PeerTraffic peer_traffic() const;
};

// Another party, in a child process. On Route::self it is the test's own party.
//
// A step is a lambda that takes that Party. It is copied to the child byte for byte, and so is its
// result: capture by value, and nothing that owns memory.
class Other {
 public:
  using Room = std::array<std::uint64_t, 512>;
  using Thunk = void (*)(Party&, const void* step, void* result);

  Other(Party& me, Peer its_peer, Child* child) : peer(its_peer), process(child), me_(me) {}

  // Runs the step there, and returns its result.
  template <typename Step>
  auto operator()(const Step& step) {
    start(step);
    return join<std::invoke_result_t<Step, Party&>>();
  }

  // The two halves of that. On Route::self the step runs within join().
  template <typename Step>
  void start(const Step& step) {
    using Result = std::invoke_result_t<Step, Party&>;
    static_assert(std::is_trivially_copyable_v<Step> && sizeof(Step) < sizeof(Room));
    send(
        [](Party& party, const void* copy, void* result) {
          if constexpr (std::is_void_v<Result>) {
            (*static_cast<const Step*>(copy))(party);
          } else {
            // NOLINTNEXTLINE(bugprone-sizeof-expression): a result may be a pointer
            static_assert(std::is_trivially_copyable_v<Result> && sizeof(Result) <= sizeof(Room));
            new (result) Result((*static_cast<const Step*>(copy))(party));
          }
        },
        std::as_bytes(std::span(&step, 1)));
  }
  template <typename Result = void>
  Result join() {
    const void* const result = receive();
    if constexpr (!std::is_void_v<Result>) return *static_cast<const Result*>(result);
  }

  // Exposes a blank buffer there, and imports it here.
  Target expose(std::size_t size, Access access = Access::all, const RegionOptions& options = {});
  // Imports a region that a step has exposed.
  Target import(Target target);
  // The same as expose(), after which the link is up and the region has been used once.
  Target expose_and_use(std::size_t size, const RegionOptions& options = {});
  void revoke(const Target& target);

  // These take memory of the other's.
  void fill(Bytes theirs, std::uint64_t seed);
  bool holds(ConstBytes theirs, std::uint64_t seed);
  bool blank(ConstBytes theirs);
  bool equals(ConstBytes theirs, ConstBytes ours);
  // Whether no completion comes there for a while.
  bool idle();
  // Expects that a write and a read work. Whatever either side had sent before has then arrived.
  void expect_usable();

  Peer peer;       // as the test's own endpoint knows it
  Child* process;  // null on Route::self

 private:
  void send(Thunk thunk, ConstBytes step);
  const void* receive();

  Party& me_;
  Room order_{};
  Room result_{};
};

struct Cast {
  Config config{};
  Way way{Route::automatic};
  std::size_t others = 1;  // or 2
  // Each process runs these before it has a party, and once that is gone. The test's own is 0.
  std::function<void(std::size_t number)> before = [](std::size_t) {};
  std::function<void()> after = [] {};
};

// Starts the parties, runs `body` as the test's own, and ends them. Call it within isolated().
void play(const Cast& cast, const std::function<void(Party& me, std::span<Other> others)>& body);

class WayTest : public testing::TestWithParam<Way> {
 protected:
  WayTest();

  // Both run isolated, and expect that only the route's rail carried bytes.
  void run(const std::function<void(Party& me, Other& other)>& body) const;
  void run(const std::function<void(Party& me, Other& first, Other& second)>& body) const;

  static Route route() { return GetParam().route; }
  // Its name in Endpoint::traffic().
  static const char* rail();

  Config config;
  // Runs in the test's process, before it has children or a context.
  std::function<void()> prepare = [] {};

 private:
  void play(std::size_t count, const std::function<void(Party&, std::span<Other>)>& body) const;
};

// To compare bytes with those of another process.
std::size_t digest(ConstBytes bytes);
// Makes cross-memory attach fail in this process, and in its later children.
void deny_attach();
// Page numbers from 0, in order or shuffled.
std::vector<std::uint32_t> first_pages(std::size_t count);
std::vector<std::uint32_t> shuffled_pages(std::size_t count, std::uint64_t seed);

inline std::uint64_t address_of(ConstBytes bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

}  // namespace polyrail::test

// Declares a suite whose TEST_Ps run once in each of `ways`.
// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name
#define WAY_SUITE(suite, ways) \
  using suite = WayTest;       \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(ways), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
