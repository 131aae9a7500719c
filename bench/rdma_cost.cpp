// Small messages over a modelled RDMA device, for callgrind to count: see rdma_cost.py. Nothing
// here is timed. Usage: rdma_cost verbs|efa RAILS send|post|receive|receive-16
#include <polyrail/polyrail.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <array>
#include <atomic>
#include <stdexcept>
#include <thread>

#include "models/rdma/controls.h"
#include "program.h"

namespace {
std::atomic<std::int64_t> slow_from{INT64_MAX};  // in nanoseconds of the monotonic clock
}

// Callgrind runs the program about this much slower. By the real clock, timers would fire as many
// times too often for each message, and the service thread would take the application for stopped.
// NOLINTNEXTLINE(*-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  constexpr std::int64_t slower = 50;
  constexpr std::int64_t second = 1'000'000'000;
  if (syscall(SYS_clock_gettime, clock, time) != 0) return -1;
  const std::int64_t since = (time->tv_sec * second) + time->tv_nsec - slow_from;
  if (clock != CLOCK_MONOTONIC || since < 0) return 0;
  const std::int64_t nanoseconds = slow_from + (since / slower);
  *time = {.tv_sec = nanoseconds / second, .tv_nsec = nanoseconds % second};
  return 0;
}

namespace {

using namespace polyrail;
namespace model = test::rdma;

constexpr int window = 48;
constexpr int warm_windows = 30;
constexpr int counted_windows = 100;
constexpr int batch = 16;

void check(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

struct Host {
  Host(const std::string& name, model::Fabric fabric, const std::string& rails)
      : device(
            model::controls().add_device({.fabric = fabric, .host = name, .efa = {.disorder = 0}})),
        context((model::controls().enter_host(name),
                 Config{.rails = rails, .cache = CacheMode::off})) {}

  int device;
  Context context;
  Endpoint endpoint{context};
  Peer peer;
};

template <typename Call>
auto counted(bool wanted, Call call) {
  if (wanted) CALLGRIND_TOGGLE_COLLECT;
  const auto result = call();
  if (wanted) CALLGRIND_TOGGLE_COLLECT;
  return result;
}

// The device is given time before the polls, so that none is empty.
void pass_words(Host& from, Host& to, std::string_view part) {
  std::array<std::uint64_t, window> words{};
  const auto bytes_of = [](std::uint64_t& word) {
    return std::as_writable_bytes(std::span(&word, 1));
  };
  for (std::uint64_t& word : words)
    check(counted(part == "post", [&] { return to.endpoint.receive(to.peer, 7, bytes_of(word)); })
                  .status == Status::ok,
          "a receive was refused");
  for (std::uint64_t word = 1; word <= window; ++word)
    check(counted(part == "send", [&] { return from.endpoint.send(from.peer, 7, bytes_of(word)); })
                  .status == Status::ok,
          "a send was refused");
  std::array<Completion, 1> done{};
  for (int i = 0; i < window; ++i)
    check(from.endpoint.wait(done).size() == 1 && done[0].status == Status::ok, "a send failed");
  while (model::controls().held(from.device).unfinished_requests != 0) std::this_thread::yield();
  std::array<Completion, batch> tray{};
  const std::span room = std::span(tray).first(part == "receive" ? 1 : tray.size());
  for (std::size_t taken = 0; taken < window;)
    taken += counted(part.starts_with("receive"), [&] { return to.endpoint.poll(room); }).size();
  for (std::uint64_t i = 0; i < window; ++i) check(words[i] == i + 1, "a message was wrong");
}

// The fewest of a few tries: under callgrind, the service thread may find a batch overdue.
std::uint64_t doorbells_of_batch(Host& from) {
  std::uint64_t fewest = UINT64_MAX;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::uint64_t before = model::controls().counters(from.device).doorbells;
    for (int i = 1; i <= batch; ++i)
      check(from.endpoint.inject(from.peer, 8, {}, {.more = i != batch}) == Status::ok,
            "the link is busy");
    fewest = std::min(fewest, model::controls().counters(from.device).doorbells - before);
  }
  return fewest;
}

void run(std::span<const std::string> words) {
  check(words.size() == 3, "usage: rdma_cost verbs|efa RAILS send|post|receive|receive-16");
  const auto fabric = words[0] == "efa" ? model::Fabric::efa : model::Fabric::infiniband;
  Host one("one", fabric, words[1]);
  Host other("other", fabric, words[1]);
  one.peer = one.endpoint.add_peer(other.endpoint.address());
  other.peer = other.endpoint.add_peer(one.endpoint.address());
  check(one.endpoint.path(one.peer, {}).rail.starts_with(words[0]), "there is no RDMA link");
  // Until the connection that set the link up is no longer read in every pass.
  for (int i = 0; i < 10; ++i) {
    std::array<Completion, 1> none{};
    for (Host* host : {&one, &other}) host->endpoint.wait(none, std::chrono::milliseconds(30));
  }
  slow_from = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  for (int i = 0; i < warm_windows + counted_windows; ++i) {
    pass_words(one, other, i >= warm_windows ? words[2] : "");
    pass_words(other, one, "");
  }
  std::cout << counted_windows * window << ' ' << doorbells_of_batch(one) << ' ' << batch << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run_program("rdma_cost",
                            [&] { run(std::vector<std::string>(argv + 1, argv + argc)); });
}
