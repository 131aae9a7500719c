// How the command fails: an exception with one line for the user, which main() prints.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace polyrail::cli {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string error_text(int error = errno) { return std::generic_category().message(error); }

}  // namespace polyrail::cli
