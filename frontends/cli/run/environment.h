// The variables that `polyrail run` wants, on top of those that this process was started with.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

namespace polyrail::cli {

class Environment {
 public:
  // Gives the variable as the command will see it, or an empty string if it is not set.
  [[nodiscard]] std::string operator[](const std::string& name) const;

  // Sets a variable, unless the user has.
  void suggest(const std::string& name, const std::string& value);
  // Does the same, and warns unless the user's value is that one, or one that is `as_good`.
  void choose(const std::string& name, const std::string& value,
              std::initializer_list<std::string_view> as_good = {});
  // Appends an item to a list, unless the list has it.
  void add_to_list(const std::string& name, char separator, std::string_view item);

  [[nodiscard]] const std::map<std::string, std::string>& wanted() const { return wanted_; }
  // Gives one line for each variable that a POSIX shell can evaluate.
  [[nodiscard]] std::string as_shell_commands() const;
  void apply() const;

 private:
  std::map<std::string, std::string> wanted_;
};

}  // namespace polyrail::cli
