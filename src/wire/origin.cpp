#include "wire/origin.h"

#include <algorithm>
#include <string_view>

#include "base/printable.h"

namespace polyrail::wire {

std::string to_string(const Origin& origin) {
  std::string text;
  const auto add = [&](const char* label, const std::string& value) {
    text += (text.empty() ? "" : ", ") + (label + value);
  };
  const std::string_view host(origin.host.begin(), std::ranges::find(origin.host, '\0'));
  if (origin.rank != no_rank) add("rank ", std::to_string(origin.rank));
  if (!host.empty()) add("host ", printable(host));
  if (origin.pid != 0) add("pid ", std::to_string(origin.pid));
  return text;
}

}  // namespace polyrail::wire
