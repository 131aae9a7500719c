#include "environment.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "base/printable.h"
#include "fail.h"
#include "text.h"

namespace polyrail::cli {
namespace {

// Between single quotes, a shell gives a meaning to no character but the closing one.
std::string quoted_for_shell(std::string_view text) {
  std::string quoted = "'";
  for (const char character : text) {
    quoted += character == '\'' ? std::string_view{R"('\'')"} : std::string_view{&character, 1};
  }
  return quoted + "'";
}

}  // namespace

std::string Environment::operator[](const std::string& name) const {
  if (const auto found = wanted_.find(name); found != wanted_.end()) return found->second;
  const char* const value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

void Environment::suggest(const std::string& name, const std::string& value) {
  const std::string given = (*this)[name];
  wanted_[name] = given.empty() ? value : given;
}

void Environment::choose(const std::string& name, const std::string& value,
                         std::initializer_list<std::string_view> as_good) {
  suggest(name, value);
  if (wanted_[name] == value || std::ranges::count(as_good, wanted_[name]) > 0) return;
  std::cerr << fmt::format(
      "polyrail: warn: {}=\"{}\" is kept, but traffic may then not go through polyrail. "
      "Unset it to get \"{}\"\n",
      name, printable(wanted_[name]), value);
}

void Environment::add_to_list(const std::string& name, char separator, std::string_view item) {
  std::string list = (*this)[name];
  if (std::ranges::count(split(list, separator), item) == 0) {
    if (!list.empty()) list += separator;
    list += item;
  }
  wanted_[name] = list;
}

std::string Environment::as_shell_commands() const {
  std::string lines;
  for (const auto& [name, value] : wanted_) {
    lines += fmt::format("export {}={}\n", name, quoted_for_shell(value));
  }
  return lines;
}

void Environment::apply() const {
  for (const auto& [name, value] : wanted_) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) fail("cannot set {}: {}", name, error_text());
  }
}

}  // namespace polyrail::cli
