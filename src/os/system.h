// Small facts and favours from the kernel: time, randomness, the host's name for itself, barriers.
#pragma once

#include <polyrail/operation.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "base/time.h"

namespace polyrail::os {

inline Time now() noexcept { return std::chrono::steady_clock::now().time_since_epoch(); }

// Tells the core that this is a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Comes between two looks at a cache line that a peer is about to write. With no delay, the CPU
// runs ahead with many loads of that line, and has to undo them. relax() would take longer than a
// look.
inline void pace() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_lfence();
#else
  relax();
#endif
}

// Both throw Error.
void fill_random(Bytes bytes);
std::uint64_t random_number();

// Returns the NUMA node of the page at this address, or -1.
int node_of(const std::byte* address) noexcept;
// Returns the NUMA node that a device of this class in sysfs is near, or -1.
int node_of_device(std::string_view device_class, std::string_view name);
// Returns the size of the machine's memory, with swap.
std::uint64_t total_memory() noexcept;
// Making a larger file, even one in memory, raises a signal.
std::uint64_t file_size_limit() noexcept;

// Returns how many bytes a device may pin for this process, or UINT64_MAX.
std::uint64_t locked_memory_limit() noexcept;

// These return a file, its first line, and the number that it starts with. They return
// nothing if the file cannot be read.
std::string read_text(const char* path);
std::string read_line(const char* path);
std::optional<std::uint64_t> read_number(const char* path);

// Returns the host's name, which may be empty.
std::string host_name();
// Returns a hash of this boot and this network namespace. Cloned machines share it, so it is only a
// hint.
std::uint64_t host_hash();

// Registers the process for fence_all_threads(). Returns false if the kernel does not allow that.
bool can_fence_all_threads() noexcept;
// Makes a full memory barrier on every running thread of this process.
[[nodiscard]] bool fence_all_threads() noexcept;

// Starts a thread of the library's, which takes no signal, and may run soon after it wakes on a
// core that another thread keeps busy. Throws Error, whose text starts with `failure`.
std::thread start_thread(const char* name, std::string_view failure, std::function<void()> body);

}  // namespace polyrail::os
