// Finds Open MPI's own functions and variables, for the files that mend it.
#pragma once

#include "loaded.h"

namespace polyrail::ucp {

constexpr int out_of_resource = -2;  // OPAL_ERR_OUT_OF_RESOURCE

// Gives null if no loaded file defines the symbol. `ours` is the definition that replaces it.
template <typename Symbol>
Symbol* of_open_mpi(const char* name, Symbol* ours = nullptr) {
  // A component is a file of its own or a part of a library, and a vendor may rename those.
  for (const char* const part : {"/mca_osc_rdma.", "/mca_btl_ofi.", "/libmpi.", ".so"}) {
    for (void* const address : symbols_in(part, name)) {
      if (reinterpret_cast<Symbol*>(address) != ours) return reinterpret_cast<Symbol*>(address);
    }
  }
  return nullptr;
}

}  // namespace polyrail::ucp
