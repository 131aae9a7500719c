// Which rails the user wants: the value of POLYRAIL_RAILS.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace polyrail {

struct RailSelection {
  bool excluding = true;           // with no names: every rail
  std::vector<std::string> names;  // kinds ("tcp") and whole names ("tcp:eth0")

  // Throws Error, saying what is wrong with the text.
  static RailSelection parse(std::string_view text);

  [[nodiscard]] bool allows(std::string_view rail) const;
  // Returns the selection in a form that parse() takes.
  [[nodiscard]] std::string text() const;
};

}  // namespace polyrail
