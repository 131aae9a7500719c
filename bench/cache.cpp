// The time of a hit in the registration cache, with its release, among 100,000 entries. The device
// pins nothing, and all else is real.
#include <benchmark/benchmark.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <vector>

#include "memory/pinning.h"

namespace polyrail::bench {
namespace {

constexpr std::size_t entries = 100'000;

class IdleDevice final : public memory::Registrar {
 public:
  [[nodiscard]] Facts facts() const noexcept override { return {.name = "idle", .cost = {}}; }
  int pin(ConstBytes /*range*/, Access /*access*/, memory::Pin& /*made*/) noexcept override {
    return 0;
  }
  void unpin(const memory::Pin& /*pin*/) noexcept override {}
};

Settings cache_required() {
  Settings settings;
  settings.cache = CacheMode::on;
  return settings;
}

// The argument says how many of the entries get hits. Each hit picks one of those at random.
void hit(benchmark::State& state) {
  IdleDevice device;
  const memory::Pinning pinning(cache_required(), Log(LogLevel::warn),
                                std::array<memory::Registrar*, 1>{&device});
  memory::RegistrationCache& cache = *pinning.caches().front();

  const std::size_t page = os::page_bytes();
  const auto untouched = std::make_unique_for_overwrite<std::byte[]>(entries * page);
  std::vector<ConstBytes> buffers(entries);
  int error = 0;
  for (std::size_t i = 0; i < entries; ++i) buffers[i] = {&untouched[i * page], 1};
  for (const ConstBytes buffer : buffers) cache.acquire(buffer, Access::write, error);
  std::mt19937 random(1);
  std::ranges::shuffle(buffers, random);
  buffers.resize(state.range(0));
  for (const ConstBytes buffer : buffers) cache.acquire(buffer, Access::write, error);
  std::vector<ConstBytes> order(4 * entries);
  for (ConstBytes& buffer : order) buffer = buffers[random() % buffers.size()];

  std::size_t next = 0;
  for ([[maybe_unused]] auto each : state) {
    benchmark::DoNotOptimize(cache.acquire(order[next], Access::write, error).key());
    if (++next == order.size()) next = 0;
  }
  const CacheInfo info = cache.describe();
  if (info.misses != entries || info.entries.size() != entries)
    state.SkipWithError("a lookup missed");
}

// The floor under `hit`, and under any real registration.
void empty_system_call(benchmark::State& state) {
  for ([[maybe_unused]] auto each : state) syscall(SYS_getppid);
}

BENCHMARK(hit)->Arg(1)->Arg(entries);
BENCHMARK(empty_system_call);

}  // namespace
}  // namespace polyrail::bench

BENCHMARK_MAIN();
