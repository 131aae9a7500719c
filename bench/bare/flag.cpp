// A counter bounced between two cache lines: the floor under shared-memory latency.
#include <atomic>

#include "mechanisms.h"
#include "second_process.h"

namespace polyrail::bench {
namespace {

// Far enough apart that no prefetcher pulls in one line with the other.
struct Flags {
  alignas(2048) std::atomic<std::uint64_t> ping;
  alignas(2048) std::atomic<std::uint64_t> pong;
};

// Release and acquire, as a ring needs to publish a payload. No pause instruction: it only delays
// seeing the store.
void await_value(const std::atomic<std::uint64_t>& flag, std::uint64_t value) {
  while (flag.load(std::memory_order_acquire) != value) {
  }
}

}  // namespace

Count flag_ping_pong(const Job& job) {
  auto& flags = make_shared_with_child<Flags>();
  const cli::SecondProcess echo{[&](Descriptor /*socket*/) -> int {
    cli::pin(job.second_cpus);
    for (std::uint64_t value = 1;; ++value) {
      await_value(flags.ping, value);
      flags.pong.store(value, std::memory_order_release);
    }
  }};
  cli::pin(job.first_cpus);
  std::uint64_t value = 0;
  return time_round_trips(job, [&] {
    flags.ping.store(++value, std::memory_order_release);
    await_value(flags.pong, value);
  });
}

}  // namespace polyrail::bench
