// The variables that make each MPI take polyrail. docs/mpi.md lists them.
#pragma once

#include <cstdint>
#include <optional>

#include "environment.h"
#include "open_mpi.h"

namespace polyrail::cli {

// The calls through which a program reaches polyrail.
enum class Interface : std::uint8_t { ucp, libfabric };

// Without `via`, each MPI takes the interface that it has.
void choose_for_open_mpi(Environment& environment, std::optional<Interface> via,
                         const std::optional<OpenMpi>& likely, bool has_provider);
void choose_for_mpich(Environment& environment, std::optional<Interface> via);
// With `hides_others`, every program that calls libfabric finds our provider alone.
void choose_provider(Environment& environment, bool hides_others);

}  // namespace polyrail::cli
