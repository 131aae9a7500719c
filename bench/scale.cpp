// What numbers cost: idle peers to the latency of a busy one, and ten times as many peers,
// receives, messages or regions in time and memory. Prints one JSON object a line.
#include <polyrail/polyrail.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <ctime>
#include <list>
#include <string>
#include <vector>

#include "cpus.h"
#include "measuring.h"
#include "perf/bootstrap.h"
#include "program.h"

namespace polyrail::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Nanoseconds = std::chrono::duration<double, std::nano>;

constexpr std::size_t many_peers = 1000;
constexpr int latency_rounds = 41;
constexpr std::chrono::milliseconds round_time{50};
constexpr int growth_rounds = 5;

struct Route {
  const char* name;
  const char* rails;
};
constexpr std::array routes{Route{.name = "shm", .rails = "shm,tcp:lo"},
                            Route{.name = "tcp", .rails = "tcp:lo"}};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

// A process, and the lines that pass between it and its parent.
struct Helper {
  explicit Helper(const std::function<void(cli::Bootstrap&)>& body)
      : process([&body](Descriptor socket) {
          cli::Bootstrap parent{std::move(socket), "the parent"};
          body(parent);
          return 0;
        }),
        line(process.take_socket(), "a helper") {}

  Address address() { return Address::from_text(line.receive("address", patience)); }
  double figure() { return std::stod(line.receive("figure", patience)); }

  cli::SecondProcess process;
  cli::Bootstrap line;
};

// Endpoints that each answer one message, and then do nothing until their process is killed.
class Crowd {
 public:
  Crowd(const Route& route, std::size_t count) {
    while (addresses_.size() < count) {
      Helper& helper = helpers_.emplace_back([&](cli::Bootstrap& parent) { serve(parent, route); });
      for (std::size_t i = 0; i < per_process; ++i) addresses_.push_back(helper.address());
    }
  }

  void connect(Endpoint& hub) {
    std::vector<Request> answers;
    for (const Address& address : addresses_) {
      const Peer peer = hub.add_peer(address);
      require(hub.inject(peer, 0, {}));
      answers.push_back(hub.receive(peer, 0, {}));
    }
    for (const Request answer : answers) complete(hub, answer);
  }

  // They stand for processes that have cores of their own.
  void keep_off_the_cores() const {
    for (const Helper& helper : helpers_) kill(helper.process.pid(), SIGSTOP);
  }

 private:
  static constexpr std::size_t per_process = 20;

  static void serve(cli::Bootstrap& parent, const Route& route) {
    const Context context{{.rails = route.rails}};
    std::vector<Endpoint> endpoints;
    while (endpoints.size() < per_process) {
      parent.send("address", endpoints.emplace_back(context).address().text());
    }
    for (Endpoint& endpoint : endpoints) {
      const Completion greeting = endpoint.wait(endpoint.receive(any_peer, 0, {}), patience);
      require(greeting.status);
      complete(endpoint, endpoint.send(greeting.peer, 0, {}));
    }
    while (!parent.hung_up(patience)) {
    }
  }

  std::list<Helper> helpers_;
  std::vector<Address> addresses_;
};

Peer await_message(Endpoint& endpoint) {
  std::array<Completion, 1> completion{};
  require(endpoint.wait(completion, patience).status);
  require(completion[0].status);
  return completion[0].peer;
}

[[noreturn]] void echo(cli::Bootstrap& parent, const Route& route) {
  cli::pin({1});
  Endpoint endpoint{Context{{.rails = route.rails}}};
  parent.send("address", endpoint.address().text());
  for (std::array<std::byte, 8> bytes{};;) {
    require(endpoint.receive(any_peer, 0, bytes).status);
    require(endpoint.inject(await_message(endpoint), 0, bytes));
  }
}

// Gives the latency to one peer each time that it is asked.
[[noreturn]] void time_round_trips(cli::Bootstrap& parent, const Route& route, std::size_t idle) {
  Helper partner([&](cli::Bootstrap& line) { echo(line, route); });
  Crowd crowd(route, idle);
  cli::pin({0});
  Endpoint hub{Context{{.rails = route.rails}}};
  crowd.connect(hub);
  crowd.keep_off_the_cores();
  const Peer peer = hub.add_peer(partner.address());
  for (std::array<std::byte, 8> bytes{};;) {
    parent.receive("go", patience);
    const auto start = Clock::now();
    double trips = 0;
    for (; Clock::now() < start + round_time; trips += 100) {
      for (int i = 0; i < 100; ++i) {
        require(hub.receive(peer, 0, bytes).status);
        require(hub.inject(peer, 0, bytes));
        await_message(hub);
      }
    }
    parent.send("figure", std::to_string(Nanoseconds(Clock::now() - start).count() / trips / 2));
  }
}

void measure_latency(const Route& route) {
  Helper alone([&](cli::Bootstrap& parent) { time_round_trips(parent, route, 0); });
  Helper crowded([&](cli::Bootstrap& parent) { time_round_trips(parent, route, many_peers); });
  const auto latency = [](Helper& hub) {
    hub.line.send("go");
    return hub.figure();
  };
  std::vector<double> ratios;
  for (int round = -4; round < latency_rounds; ++round) {
    const double ratio = latency(crowded) / latency(alone);
    if (round >= 0) ratios.push_back(ratio);
  }
  report(fmt::format("idle/{}", route.name), median(ratios));
}

// The memory that the process holds at its peak, and its processor time until it has let go again.
// By the clock, the time would be mostly that of its peers, which share the cores.
class Meter {
 public:
  explicit Meter(cli::Bootstrap& parent) : parent_(parent) {}

  void at_peak() {
    const std::clock_t paused = std::clock();
    bytes_ = resident_bytes() - bytes_;
    start_ += std::clock() - paused;
  }

  void finish() {
    const double seconds = static_cast<double>(std::clock() - start_) / CLOCKS_PER_SEC;
    parent_.send("figure", std::to_string(seconds * 1e9));
    parent_.send("figure", std::to_string(bytes_));
  }

 private:
  cli::Bootstrap& parent_;
  double bytes_ = resident_bytes();
  std::clock_t start_ = std::clock();
};

void grow_peers(cli::Bootstrap& parent, const Route& route, std::size_t count) {
  Crowd crowd(route, count);
  Endpoint hub{Context{{.rails = route.rails}}};
  Meter meter(parent);
  crowd.connect(hub);
  meter.at_peak();
  hub.close(patience);
  meter.finish();
}

// Each tag is matched last of those that still wait, which is the worst for a search.
void grow_queue(cli::Bootstrap& parent, bool receives_wait, std::size_t count) {
  Endpoint endpoint{Context{}};
  const Peer self = endpoint.add_peer(endpoint.address());
  const auto post = [&](bool receive, std::uint64_t tag) {
    require(receive ? endpoint.receive(self, tag, {}).status : endpoint.inject(self, tag, {}));
  };
  std::array<Completion, 1> none{};
  Meter meter(parent);
  for (std::uint64_t tag = 0; tag < count; ++tag) {
    post(receives_wait, tag);
    if (!endpoint.poll(none).empty()) cli::fail("a message matched too early");
  }
  meter.at_peak();
  for (std::uint64_t tag = count; tag-- > 0;) {
    post(!receives_wait, tag);
    await_message(endpoint);
  }
  meter.finish();
}

void grow_regions(cli::Bootstrap& parent, std::size_t count) {
  const Context context;
  Endpoint endpoint{context};
  const Peer self = endpoint.add_peer(endpoint.address());
  std::vector<std::byte> memory(count * 8);
  std::vector<Region> regions(count);
  const std::array<std::byte, 8> bytes{};
  Meter meter(parent);
  for (std::size_t i = 0; i < count; ++i) {
    regions[i] = context.expose(Bytes(memory).subspan(i * 8, 8), Access::read_write);
    complete(endpoint, endpoint.write(bytes, endpoint.import(self, regions[i].key()), 0));
  }
  meter.at_peak();
  regions.clear();
  meter.finish();
}

void measure_growth(const std::string& name, std::size_t most,
                    const std::function<void(cli::Bootstrap&, std::size_t)>& grow) {
  const auto cost = [&](std::size_t count) {
    Helper helper([&](cli::Bootstrap& parent) { grow(parent, count); });
    const std::array figures{helper.figure(), helper.figure()};
    helper.process.join();
    return figures;
  };
  std::array<std::vector<double>, 2> each;
  std::array<std::vector<double>, 2> ratios;
  for (int round = 0; round < growth_rounds; ++round) {
    const auto few = cost(most / 10);
    const auto many = cost(most);
    for (std::size_t i = 0; i < 2; ++i) {
      each.at(i).push_back(many.at(i) / static_cast<double>(most));
      ratios.at(i).push_back(many.at(i) / few.at(i));
    }
  }
  report(fmt::format("count/{}", name), static_cast<double>(most));
  report(fmt::format("ns/{}", name), median(each[0]));
  report(fmt::format("bytes/{}", name), median(each[1]));
  report(fmt::format("time/{}", name), median(ratios[0]));
  report(fmt::format("memory/{}", name), median(ratios[1]));
}

void run() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  for (const Route& route : routes) {
    measure_latency(route);
    measure_growth(
        fmt::format("{} peers", route.name), many_peers,
        [&](cli::Bootstrap& line, std::size_t count) { grow_peers(line, route, count); });
  }
  constexpr std::size_t million = 1'000'000;
  measure_growth("posted receives", million,
                 [](cli::Bootstrap& line, std::size_t count) { grow_queue(line, true, count); });
  measure_growth("unmatched messages", million,
                 [](cli::Bootstrap& line, std::size_t count) { grow_queue(line, false, count); });
  measure_growth("regions", million, grow_regions);
}

}  // namespace
}  // namespace polyrail::bench

int main() {
  return polyrail::bench::run_program("scale", [] { polyrail::bench::run(); });
}
