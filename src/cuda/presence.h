// Whether the application has loaded the CUDA driver. We never load or initialise it ourselves:
// whoever has GPU memory has done both.
#pragma once

#include <atomic>

namespace polyrail::cuda {

// This word is never null, like the link from a library that has another after it.
inline constexpr const void* ever_set = "";

// Points to a word that is null for as long as no library has been loaded since the driver was last
// found absent: the link to the next library, in the loader's record of the last. On a machine that
// has no driver, the word is null for good.
inline constinit std::atomic<const void* const*> tripwire{&ever_set};

// The tripwire needs no ordering: a caller that has GPU memory has seen the driver loaded, and
// pinned records are never freed.
[[gnu::always_inline]] inline bool is_surely_absent() noexcept {
  return __atomic_load_n(tripwire.load(std::memory_order_relaxed), __ATOMIC_RELAXED) == nullptr;
}

// Returns the driver's handle from dlopen, or null. It takes the loader's lock if
// is_surely_absent() is false and the driver has not been found before.
void* find_driver() noexcept;

// Returns whether the driver is loaded, or the loader would find it.
bool is_installed() noexcept;

}  // namespace polyrail::cuda
