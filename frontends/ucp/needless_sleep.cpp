// Open MPI's libfabric component, which carries its windows, sleeps for a second when it is closed,
// for the sake of another provider's threads. That one call of sleep() returns at once here.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <ctime>

#include "os/launcher.h"

namespace {

// The closing function has no name, but its address is among the component's first words.
bool is_in_ofi_component(const void* code) noexcept {
  constexpr std::uintptr_t longest_function = 64;
  Dl_info caller{};
  if (dladdr(code, &caller) == 0) return false;
  void* const library = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  std::array<std::uintptr_t, 24> words{};
  if (const void* const component = dlsym(library, "mca_btl_ofi_component"))
    std::memcpy(words.data(), component, sizeof words);
  dlclose(library);
  return std::ranges::any_of(words, [code](std::uintptr_t function) {
    return reinterpret_cast<std::uintptr_t>(code) - function < longest_function;
  });
}

}  // namespace

[[gnu::visibility("default")]] unsigned sleep(unsigned seconds) {
  if (seconds == 1 && polyrail::os::is_mpi_rank() &&
      is_in_ofi_component(__builtin_return_address(0)))
    return 0;
  timespec left{.tv_sec = seconds, .tv_nsec = 0};
  return nanosleep(&left, &left) == 0 ? 0 : static_cast<unsigned>(left.tv_sec);
}
