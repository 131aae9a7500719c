#include "disconnects.h"

#include <atomic>

#include "open_mpi.h"

namespace polyrail::ucp {
namespace {

constexpr int no_mpi = -1;

// A thread that is told of a later death holds the worker, which the call has held since.
std::atomic<std::uint64_t> begun{0};

int disconnect(const char* name, int (*ours)(void*), void* comm) {
  begun.fetch_add(1, std::memory_order_relaxed);
  const auto original = theirs(name, ours);
  return original != nullptr ? original(comm) : no_mpi;
}

}  // namespace

std::uint64_t disconnects() noexcept { return begun.load(std::memory_order_relaxed); }

// NOLINTBEGIN(readability-identifier-naming): the names are MPI's
extern "C" [[gnu::visibility("default")]] int PMPI_Comm_disconnect(void* comm) {
  return disconnect("PMPI_Comm_disconnect", PMPI_Comm_disconnect, comm);
}

extern "C" [[gnu::visibility("default")]] int MPI_Comm_disconnect(void* comm) {
  return disconnect("MPI_Comm_disconnect", MPI_Comm_disconnect, comm);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace polyrail::ucp
