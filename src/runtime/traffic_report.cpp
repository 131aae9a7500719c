#include "runtime/traffic_report.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "base/log.h"

namespace polyrail::runtime {
namespace {

// Returns the process's rank as its launcher has set it, or an empty string.
std::string_view rank_from_launcher() noexcept {
  for (const char* const name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* const rank = std::getenv(name)) return rank;
  }
  return {};
}

}  // namespace

void report_traffic(const std::deque<rail::Traffic>& rails) noexcept {
  const std::string_view rank = rank_from_launcher();
  const bool ranked = !rank.empty();
  for (const rail::Traffic& rail : rails) {
    if (rail.sent == 0 && rail.received == 0) continue;
    Log::tell(
        "traffic of {}{}{}pid {}, on {}: sent {}, received {}, direct {}, repeated {}, "
        "links lost {}",
        ranked ? "rank " : "", rank, ranked ? ", " : "", getpid(), rail.name, rail.sent,
        rail.received, rail.direct, rail.repeated, rail.lost);
  }
}

}  // namespace polyrail::runtime
