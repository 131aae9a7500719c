// This machine's first two RDMA rails, or its only one. POLYRAIL_RAILS can name two that are
// joined.
#include "pair.h"

namespace polyrail::test {

std::vector<Medium> media() {
  return {{"devices", [](const WithRails& body) {
             std::vector<std::string> names;
             for (const RailInfo& rail : Context().rails()) {
               const bool rdma = rail.name.starts_with("verbs:") || rail.name.starts_with("efa:");
               if (rail.available && rdma && names.size() < 2) names.push_back(rail.name);
             }
             ASSERT_FALSE(names.empty()) << "there is no RDMA rail; see `polyrail info`";
             body(names.front(), names.back());
           }}};
}

}  // namespace polyrail::test
