#include "runtime/traffic_report.h"

#include <unistd.h>

#include <string>

#include "base/log.h"
#include "os/launcher.h"

namespace polyrail::runtime {

void report_traffic(const std::deque<rail::Traffic>& rails) noexcept {
  const std::optional<std::uint32_t> rank = os::launcher_rank();
  // The text is too short to be allocated.
  const std::string number = rank ? std::to_string(*rank) : std::string();
  for (const rail::Traffic& rail : rails) {
    if (rail.sent == 0 && rail.received == 0) continue;
    Log::tell(
        "traffic of {}{}{}pid {}, on {}: sent {}, received {}, direct {}, repeated {}, "
        "links lost {}",
        rank ? "rank " : "", number, rank ? ", " : "", getpid(), rail.name, rail.sent,
        rail.received, rail.direct, rail.repeated, rail.lost);
  }
}

}  // namespace polyrail::runtime
