// Stands between the library and the kernel's cross-memory attach, by defining the C library's
// functions in the test program. Until told otherwise it passes every call on.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace polyrail::test {

// Yama at scope 1, for the children that this process forks from now on: one may attach to another
// only if that one has named their parent, or anybody, as its ptracer.
void enforce_yama();
// What this process last gave to PR_SET_PTRACER, or 0.
long named_ptracer();

enum class Copy : std::uint8_t { read, write };

// Runs `action` just before this process's next copy of payload in that direction.
void before_next(Copy direction, std::function<void()> action);
// Makes every copy stop short after at most this many bytes, as the kernel may.
void limit_copies_to(std::size_t bytes);

}  // namespace polyrail::test
