#include "cuda/presence.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

namespace polyrail::cuda {
namespace {

constexpr const char* driver_name = "libcuda.so.1";

// The handle is stored with release and loaded with acquire, so that whoever gets it also sees what
// dlopen() has done.
std::atomic<void*> driver_handle{nullptr};

constexpr const void* never_set = nullptr;

// With RTLD_NOLOAD the loader still searches, and has an error only if it finds no such file.
bool can_be_loaded() noexcept {
  dlerror();
  return dlopen(driver_name, RTLD_LAZY | RTLD_NOLOAD) != nullptr || dlerror() == nullptr;
}

// An application can load the driver by a path of its own, but only where the kernel has its half.
bool may_ever_be_loaded() noexcept {
  constexpr std::array signs{"/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"};
  return can_be_loaded() ||
         std::ranges::any_of(signs, [](const char* path) { return ::access(path, F_OK) == 0; });
}

// Keeps the last loaded library loaded for good, so that its record can be read at any time.
// Returns the record, or null on failure.
const link_map* pin_last_library() noexcept {
  using Path = std::array<char, PATH_MAX>;
  Path path{};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* last) {
        Path& name = *static_cast<Path*>(last);
        name[0] = '\0';
        std::strncat(name.data(), info->dlpi_name, name.size() - 1);
        return 0;
      },
      &path);
  void* const handle = dlopen(path.data(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* record = nullptr;
  return handle != nullptr && dlinfo(handle, RTLD_DI_LINKMAP, &record) == 0 ? record : nullptr;
}

}  // namespace

// Threads may race here. Whichever record is watched in the end, the driver is not before it, or it
// has been found; and a record with any library after it only brings its reader back here.
void* find_driver() noexcept {
  if (is_surely_absent()) return nullptr;
  if (void* const known = driver_handle.load(std::memory_order_acquire)) return known;
  if (!may_ever_be_loaded()) {
    tripwire.store(&never_set, std::memory_order_relaxed);
    return nullptr;
  }
  // The library is pinned before we look for the driver, so that none slips in between.
  const link_map* const last = pin_last_library();
  void* const driver = dlopen(driver_name, RTLD_LAZY | RTLD_NOLOAD);
  // Each thread has its own dlerror(), and the caller must not find our error there.
  dlerror();  // NOLINT(concurrency-mt-unsafe)
  if (driver != nullptr) {
    driver_handle.store(driver, std::memory_order_release);
  } else if (last != nullptr) {
    tripwire.store(reinterpret_cast<const void* const*>(&last->l_next), std::memory_order_relaxed);
  }
  return driver;
}

bool is_installed() noexcept {
  if (!can_be_loaded()) return false;
  const void* const* unwatched = &never_set;
  tripwire.compare_exchange_strong(unwatched, &ever_set);  // the driver has turned up after all
  return true;
}

}  // namespace polyrail::cuda
