// Monotonic time as a plain value, so that code which reads no clock can be handed one.
#pragma once

#include <chrono>

namespace polyrail {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::nanoseconds;  // since an arbitrary start

inline constexpr Time never = Time::max();

// Adds with saturation, since a caller's timeout may be `forever`.
constexpr Time after(Time start, Duration wait) {
  return wait >= never - start ? never : start + wait;
}

}  // namespace polyrail
