// `polyrail run` has become the command by the time that it ends, so the preloaded library warns in
// its place. That library is also in every shell and launcher of the job, which must stay silent.
#include "unused.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "base/settings.h"
#include "loaded.h"
#include "mending/needless_sleep.h"
#include "os/launcher.h"
#include "usage.h"

namespace polyrail::ucp {
namespace {

// Neither orders anything else, so both are relaxed.
std::atomic<int> useful_endpoints{0};
std::atomic<bool> has_opened_one{false};
// A child of fork() inherits the counts, but not the duty.
const pid_t first_pid = getpid();

bool has_run_mpi() {
  return std::ranges::any_of(symbols_in("/libmpi", "PMPI_Finalized"), [](void* ask) {
    int finalized = 0;
    reinterpret_cast<int (*)(int*)>(ask)(&finalized);
    return finalized != 0;
  });
}

// One rank speaks for a job.
[[gnu::destructor]] void warn_if_unused() noexcept try {
  if (useful_endpoints.load(std::memory_order_relaxed) != 0 || getpid() != first_pid ||
      os::launcher_rank().value_or(0) != 0)
    return;
  const bool is_mpi = has_run_mpi();
  const bool was_reached = has_opened_one.load(std::memory_order_relaxed);
  if (!is_mpi && !was_reached) return;
  Log(load_settings({}, environ).values.log)
      .write(LogLevel::warn, "polyrail carried nothing for {}pid {}: {}", is_mpi ? "rank 0, " : "",
             getpid(),
             !was_reached ? "its MPI took a transport of its own. See docs/mpi.md"
             : is_mpi ? "it had no traffic, or its MPI kept that within the host. See docs/mpi.md"
                      : "it had no traffic with another process");
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a bad setting is not our news.
}

}  // namespace

void count_endpoints(int change) noexcept {
  has_opened_one.store(true, std::memory_order_relaxed);
  useful_endpoints.fetch_add(change, std::memory_order_relaxed);
}

}  // namespace polyrail::ucp

// Only the provider opens endpoints through this call, and Open MPI's ofi component is then loaded.
void polyrail_count_endpoints(int change) {
  if (change > 0) polyrail::ucp::find_needless_sleep();
  polyrail::ucp::count_endpoints(change);
}
