// Whether the application has loaded the CUDA driver. We never load or initialise it ourselves:
// whoever has GPU memory has done both.
#pragma once

#include <atomic>

namespace polyrail::cuda {

// Never null, like the link from a library that has another after it.
inline constexpr const void* ever_set = "";

// Null for as long as no library has been loaded since the driver was last found absent: it is the
// link to the next one, in the loader's record of the last. On a machine that has no driver, it
// is null for good.
inline constinit std::atomic<const void* const*> tripwire{&ever_set};

// Relaxed: a caller that has GPU memory has seen the driver loaded, and records are never freed.
[[gnu::always_inline]] inline bool is_surely_absent() noexcept {
  return __atomic_load_n(tripwire.load(std::memory_order_relaxed), __ATOMIC_RELAXED) == nullptr;
}

// The driver's handle from dlopen, or null. Takes the loader's lock if is_surely_absent() is false,
// and the driver has not been found before.
void* find_driver() noexcept;

// Whether it is loaded, or the loader would find it.
bool is_installed() noexcept;

}  // namespace polyrail::cuda
