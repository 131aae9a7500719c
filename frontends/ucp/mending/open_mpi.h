// Finds an MPI's own functions and variables, and says what the files that mend Open MPI may
// assume.
#pragma once

#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "loaded.h"

namespace polyrail::ucp {

constexpr int out_of_resource = -2;  // OPAL_ERR_OUT_OF_RESOURCE

// Gives null if no loaded file defines the symbol. `ours` is the definition that replaces it.
template <typename Symbol>
Symbol* mpi_symbol(const char* name, Symbol* ours = nullptr) {
  // A component is a file of its own or a part of a library, and a vendor may rename those.
  for (const char* const part :
       {"/mca_osc_rdma.", "/mca_btl_ofi.", "/libmpi.", "/libopen-pal.", ".so"}) {
    for (void* const address : symbols_in(part, name)) {
      if (reinterpret_cast<Symbol*>(address) != ours) return reinterpret_cast<Symbol*>(address);
    }
  }
  return nullptr;
}

// Gives the definition that the program would have taken without us.
template <typename Symbol>
Symbol* theirs(const char* name, Symbol* ours = nullptr) {
  void* const next = dlsym(RTLD_NEXT, name);
  return next != nullptr ? reinterpret_cast<Symbol*>(next) : mpi_symbol(name, ours);
}

inline std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Returns whether `polyrail run` has pointed Open MPI's libfabric component at our provider.
inline bool is_offered_polyrail() {
  return variable("OMPI_MCA_opal_common_ofi_provider_include") == "polyrail";
}

// Returns whether that component is loaded, and of a release whose private structures we know.
inline bool has_known_ofi() {
  struct Component {  // mca_base_component_t
    std::array<int, 7> other;
    int major;
    int minor;
  };
  const auto* const component = mpi_symbol<Component>("mca_btl_ofi_component");
  if (component == nullptr) return false;
  const std::pair release{component->major, component->minor};
  return release == std::pair{4, 1} || release == std::pair{5, 0};
}

}  // namespace polyrail::ucp
