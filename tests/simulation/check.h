// How the simulation says that a promise is broken.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace polyrail::sim {

struct Broken : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void check(bool holds, fmt::format_string<Args...> what, Args&&... args) {
  if (!holds) [[unlikely]]
    throw Broken(fmt::vformat(what, fmt::make_format_args(args...)));
}

}  // namespace polyrail::sim
