// What the library costs while nothing happens: memory per endpoint and per peer, and CPU in a
// wait. Prints one JSON object a line.
#include <polyrail/polyrail.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fail.h"
#include "measuring.h"
#include "perf/bootstrap.h"
#include "program.h"
#include "second_process.h"
#include "text.h"

namespace polyrail::bench {
namespace {

using cli::fail;

constexpr int added_endpoints = 32;
constexpr int added_peers = 10000;
constexpr std::chrono::seconds quiet_time{3};

void measure_endpoints() {
  const double at_start = resident_bytes();
  const Context context;
  std::vector<Endpoint> endpoints;
  endpoints.emplace_back(context);
  const double with_one = resident_bytes();
  report("first_endpoint_bytes", with_one - at_start);
  for (int i = 0; i < added_endpoints; ++i) endpoints.emplace_back(context);
  report("further_endpoint_bytes", (resident_bytes() - with_one) / added_endpoints);
}

void measure_peers() {
  const Context context;
  std::vector<Address> addresses;
  addresses.reserve(added_peers);
  for (int i = 0; i < added_peers; ++i) addresses.push_back(Endpoint{context}.address());
  Endpoint endpoint{context};
  const double before = resident_bytes();
  for (const Address& address : addresses) endpoint.add_peer(address);
  report("unused_peer_bytes", (resident_bytes() - before) / added_peers);
}

// Both sides call this. Afterwards their link is up.
Peer greet(Endpoint& endpoint, Descriptor socket) {
  cli::Bootstrap bootstrap{std::move(socket), "the other process"};
  bootstrap.send("address", endpoint.address().text());
  const Peer peer = endpoint.add_peer(Address::from_text(bootstrap.receive("address", patience)));
  std::array<std::byte, 8> greeting{};
  complete(endpoint, endpoint.send(peer, 0, greeting));
  complete(endpoint, endpoint.receive(peer, 0, greeting));
  return peer;
}

void measure_wait(const std::string& rail, const Config& config) {
  cli::SecondProcess silent{[&config](Descriptor socket) {
    Endpoint endpoint{Context{config}};
    complete(endpoint, endpoint.receive(greet(endpoint, std::move(socket)), 1, {}));
    return 0;
  }};
  const double at_start = resident_bytes();
  Endpoint endpoint{Context{config}};
  const Peer peer = greet(endpoint, silent.take_socket());
  if (std::ranges::none_of(endpoint.traffic(), [&rail](const RailTraffic& traffic) {
        return traffic.name.starts_with(rail) && traffic.bytes_sent > 0;
      })) {
    fail("the greeting did not go over {}", rail);
  }

  const Request never = endpoint.receive(peer, 1, {});
  const std::clock_t before = std::clock();  // of every thread in the process
  const Status status = endpoint.wait(never, quiet_time).status;
  const double cpu_seconds = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  if (status != Status::timed_out) fail("the wait ended early: {}", to_string(status));
  report(rail + "_wait_percent", 100 * cpu_seconds / static_cast<double>(quiet_time.count()));
  report(rail + "_connected_endpoint_bytes", resident_bytes() - at_start);

  complete(endpoint, endpoint.send(peer, 1, {}));
  endpoint.close(patience);
  silent.join();
}

}  // namespace
}  // namespace polyrail::bench

int main() {
  namespace bench = polyrail::bench;
  return bench::run_program("footprint", [] {
    bench::in_own_process(bench::measure_endpoints);
    bench::in_own_process(bench::measure_peers);
    bench::in_own_process([] { bench::measure_wait("shm", {}); });
    bench::in_own_process([] { bench::measure_wait("tcp", {.rails = "tcp:lo"}); });
  });
}
