// memcpy between two shared mappings of memfds, which is what memory from allocate() is.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <span>

#include "mechanisms.h"
#include "second_process.h"
#include "two_cores.h"

namespace polyrail::bench {
namespace {

// It lasts as long as the process, and a later fork shares it.
std::span<char> map_memfd(std::size_t size) {
  const Descriptor file{memfd_create("bare", MFD_CLOEXEC)};
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    cli::fail("cannot make a memfd: {}", cli::error_text());
  }
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) cli::fail("cannot map a memfd: {}", cli::error_text());
  return {static_cast<char*>(std::memset(start, 'x', size)), size};
}

void copy(std::span<char> to, std::span<const char> from) {
  std::memcpy(to.data(), from.data(), from.size());
  // Keeps the compiler from dropping a copy that the next one overwrites.
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

}  // namespace

Count memcpy_on_one_core(const Job& job) {
  cli::pin(job.first_cpus);
  const auto source = map_memfd(job.size);
  const auto target = map_memfd(job.size);
  const auto copy_all = [&] { copy(target, source); };
  repeat(job.size, job.warm_up(), copy_all);
  return repeat(job.size, job.time, copy_all);
}

Count memcpy_on_two_cores(const Job& job) {
  auto& cores = make_shared_with_child<TwoCores>();
  cli::pin(job.first_cpus);
  const auto source = map_memfd(job.size);
  const auto target = map_memfd(job.size);
  const std::size_t half = job.size / 2;
  const cli::SecondProcess second{[&](Descriptor /*socket*/) {
    cli::pin(job.second_cpus);
    return cores.run_second(job, [&] { copy(target.first(half), source.first(half)); });
  }};
  return cores.run_first(job, [&] { copy(target.subspan(half), source.subspan(half)); });
}

}  // namespace polyrail::bench
