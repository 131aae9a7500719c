// Open MPI opens its component for messages, which calls ucp_init, before it reads the settings of
// those for windows. By then its release and its thread level are known.
#include "open_mpi.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "open_mpi_windows.h"

namespace polyrail::ucp {
namespace {

// In Open MPI 5, a thread that ends frees its endpoints while another may still flush them.
bool is_ucx_unsafe_for_windows(void* scope) noexcept {
  const auto* const has_threads = static_cast<bool*>(dlsym(scope, "ompi_mpi_thread_multiple"));
  return has_threads != nullptr && *has_threads && dlsym(scope, "PMPI_Session_init") != nullptr;
}

}  // namespace

void choose_open_mpi_windows(const void* caller) noexcept {
  const char* const priority = std::getenv(frontends::window_priority);
  if (priority == nullptr || std::string_view{priority} != frontends::offered_priority) return;

  // An interpreter may have loaded the MPI outside the global scope.
  Dl_info place{};
  void* const library =
      dladdr(caller, &place) != 0 ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  // The variable exists, so setenv only replaces a pointer, and other threads may read meanwhile.
  if (is_ucx_unsafe_for_windows(library != nullptr ? library : RTLD_DEFAULT))
    setenv(frontends::window_priority, "0", 1);
  if (library != nullptr) dlclose(library);
}

}  // namespace polyrail::ucp
