// Which rails the user wants: the value of POLYRAIL_RAILS.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace polyrail {

struct RailSelection {
  bool excluding = true;           // with no names: every rail
  std::vector<std::string> names;  // kinds ("tcp") and whole names ("tcp:eth0")

  [[nodiscard]] bool allows(std::string_view rail) const;
};

}  // namespace polyrail
