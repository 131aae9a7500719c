#include "needless_sleep.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <exception>

#include "loaded.h"

namespace polyrail::ucp {
namespace {

constexpr std::uintptr_t longest_closing_function = 64;
// The closing function has no name, but its address is among the component's first words. They
// order nothing else, so all accesses are relaxed.
std::array<std::atomic<std::uintptr_t>, 24> component_words{};

// The component is unloaded next, and other code may take its place.
bool is_needless(const void* caller) noexcept {
  return std::ranges::any_of(component_words, [caller](std::atomic<std::uintptr_t>& word) {
    const std::uintptr_t function = word.load(std::memory_order_relaxed);
    if (reinterpret_cast<std::uintptr_t>(caller) - function >= longest_closing_function)
      return false;
    word.store(0, std::memory_order_relaxed);
    return true;
  });
}

}  // namespace

void find_needless_sleep() noexcept try {
  for (const char* const file : {"/mca_btl_ofi.", "/libopen-pal."}) {
    for (const void* const component : symbols_in(file, "mca_btl_ofi_component")) {
      const auto* word = static_cast<const std::uintptr_t*>(component);
      for (auto& ours : component_words) ours.store(*word++, std::memory_order_relaxed);
    }
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it then sleeps as usual.
}

}  // namespace polyrail::ucp

[[gnu::visibility("default")]] unsigned sleep(unsigned seconds) {
  if (seconds == 1 && polyrail::ucp::is_needless(__builtin_return_address(0))) return 0;
  timespec left{.tv_sec = seconds, .tv_nsec = 0};
  return nanosleep(&left, &left) == 0 ? 0 : static_cast<unsigned>(left.tv_sec);
}
