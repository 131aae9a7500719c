// What posting a paged write costs: the time inside write_pages(), and the heap allocations of the
// calling thread. Prints one JSON object a line.
#include <polyrail/polyrail.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cpus.h"
#include "fail.h"
#include "perf/bootstrap.h"
#include "perf/buffers.h"
#include "perf/pages.h"
#include "program.h"
#include "second_process.h"
#include "text.h"

namespace {
thread_local std::uint64_t allocations = 0;
}

// The library allocates in no other way. The array and nothrow forms call these. Out of line,
// because GCC takes an inlined free() for a mismatch with new.
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  ++allocations;
  void* block = nullptr;
  const auto boundary = std::max(static_cast<std::size_t>(alignment), alignof(std::max_align_t));
  if (posix_memalign(&block, boundary, bytes) != 0) throw std::bad_alloc{};
  return block;
}
void* operator new(std::size_t bytes) { return operator new(bytes, std::align_val_t{1}); }
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
  operator delete(block);
}

namespace polyrail::bench {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr std::array<std::size_t, 3> page_counts{1'000, 10'000, 100'000};
constexpr std::size_t calls = 11;
constexpr std::uint64_t region_id = 1;
constexpr std::chrono::seconds patience{60};

struct Route {
  const char* rail;
  bool shared_memory;
};

// What each of the two processes holds.
struct Party {
  Party(const Route& route, Descriptor socket)
      : context({.rails = route.rail}),
        buffers(context,
                {.test = cli::Test::pages,
                 .sizes = {page_bytes},
                 .pages = page_counts.back(),
                 .memory = route.shared_memory ? cli::Source::shared : cli::Source::malloc}),
        endpoint(context),
        bootstrap(std::move(socket), "the other process") {}

  Context context;
  cli::Buffers buffers;
  Endpoint endpoint;
  cli::Bootstrap bootstrap;
};

void serve(Party& party) {
  const Region region =
      party.context.expose(party.buffers.block(), Access::write, {.id = region_id});
  party.bootstrap.send("address", party.endpoint.address().text());
  std::array<Completion, 1> none{};
  while (!party.bootstrap.hung_up()) {
    for (int i = 0; i < 4096; ++i) party.endpoint.poll(none);
  }
}

template <typename Value>
Value median(std::vector<Value> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(Party& party, Remote remote, const Route& route, std::size_t pages) {
  const cli::Round round{.size = page_bytes, .pages = pages};
  const cli::Pages ours{round, cli::Role::client};
  const cli::Pages theirs{round, cli::Role::server};
  std::vector<double> nanoseconds;
  std::vector<std::uint64_t> in_call;
  std::vector<std::uint64_t> until_done;
  for (std::size_t call = 0; call < calls; ++call) {
    const std::uint64_t at_start = allocations;
    const auto start = std::chrono::steady_clock::now();
    const Request request = party.endpoint.write_pages(party.buffers.block(), ours.list(), remote,
                                                       theirs.list(), {.page_bytes = page_bytes});
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    const std::uint64_t when_posted = allocations;
    const Status status = party.endpoint.wait(request, patience).status;
    if (status != Status::ok) cli::fail("a paged write failed: {}", to_string(status));
    const std::uint64_t when_done = allocations;
    nanoseconds.push_back(took.count());
    in_call.push_back(when_posted - at_start);
    until_done.push_back(when_done - at_start);
  }
  cli::print(fmt::format(R"({{"rail":"{}","memory":"{}","pages":{},"ns_per_page":{:.2f},)"
                         R"("allocations":{},"allocations_until_done":{}}})"
                         "\n",
                         route.rail, route.shared_memory ? "shared" : "malloc", pages,
                         median(nanoseconds) / static_cast<double>(pages), median(in_call),
                         median(until_done)));
}

void measure_route(const Route& route, const std::pair<cli::Cpus, cli::Cpus>& cpus) {
  cli::SecondProcess target{[&](Descriptor socket) {
    cli::pin(cpus.second);
    Party party{route, std::move(socket)};
    serve(party);
    return 0;
  }};
  cli::pin(cpus.first);
  {
    Party party{route, target.take_socket()};
    const Address address = Address::from_text(party.bootstrap.receive("address", patience));
    const Remote remote = party.endpoint.import(party.endpoint.add_peer(address), region_id);
    for (const std::size_t pages : page_counts) measure(party, remote, route, pages);
  }
  target.join();
}

void run(const std::vector<std::string_view>& arguments) {
  if (arguments.size() != 1) cli::fail("usage: posting CPUS, as in: posting 0,1");
  const auto cpus = cli::share_out(cli::parse_cpus(arguments[0]));
  for (const Route& route : {Route{"shm", true}, Route{"shm", false}, Route{"tcp:lo", false}}) {
    measure_route(route, cpus);
  }
}

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_program("posting",
                                      [&] { polyrail::bench::run({argv + 1, argv + argc}); });
}
