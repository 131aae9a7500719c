// Warns of a program that ends without polyrail having carried a byte for it. `polyrail run` has
// become the command by then, so the preloaded library tells in its place. That library is also in
// every shell and launcher of the job, and these must stay silent.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "base/settings.h"
#include "os/launcher.h"
#include "usage.h"

namespace polyrail::ucp {
namespace {

// Neither orders anything else, so both are relaxed.
std::atomic<int> useful_endpoints{0};
std::atomic<bool> has_opened_one{false};
// A child of fork() inherits the counts, but not the duty.
const pid_t first_pid = getpid();

bool has_finalized(const std::string& file) noexcept {
  void* const library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  int finalized = 0;
  if (auto* const ask = reinterpret_cast<int (*)(int*)>(dlsym(library, "PMPI_Finalized")))
    ask(&finalized);
  dlclose(library);
  return finalized != 0;
}

// An interpreter may have loaded the MPI outside the global scope, so each file is asked.
bool has_run_mpi() {
  std::vector<std::string> files;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) noexcept {
        if (std::string_view{object->dlpi_name}.find("/libmpi") != std::string_view::npos)
          static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
        return 0;
      },
      &files);
  return std::ranges::any_of(files, has_finalized);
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
}  // namespace polyrail::ucp

void polyrail_count_endpoints(int change) {
  polyrail::ucp::has_opened_one.store(true, std::memory_order_relaxed);
  polyrail::ucp::useful_endpoints.fetch_add(change, std::memory_order_relaxed);
}
