// MPICH 5.0's MPI_Dist_graph_create probes for any source, and expects its next receive from any
// source to take that message. One from its own shared memory can come between, and the graph is
// then wrong. So we tell each rank its edges by collectives. Other MPIs keep their function.
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "mpich.h"
#include "open_mpi.h"

namespace polyrail::ucp::graphs {

// Open MPI's handles are pointers and MPICH's are ints. Either is passed in a whole word.
using Handle = std::intptr_t;
using Create = int(Handle comm, int count, const int* sources, const int* degrees,
                   const int* destinations, const int* weights, Handle hints, int reorder,
                   void* graph);

#pragma GCC visibility push(default)
// NOLINTNEXTLINE(readability-identifier-naming): the names are MPI's
extern "C" Create MPI_Dist_graph_create, PMPI_Dist_graph_create;
#pragma GCC visibility pop

namespace {

constexpr int mpich_int = 0x4c000405;
constexpr int mpich_bad_argument = 12;  // MPI_ERR_ARG

// Its other library, libmpi_abi, has other handles.
bool is_faulty(Create* function) {
  const void* const address = reinterpret_cast<void*>(function);
  return is_in_mpich_5_0(address, "/libmpi") && !is_in_mpich_5_0(address, "/libmpi_abi");
}

template <typename... Arguments>
int call(const char* name, Arguments... arguments) {
  return theirs<int(Arguments...)>(name)(arguments...);
}

struct Edges {
  std::vector<int> ranks;
  std::vector<int> weights;
};

// Each rank's list has triples: whether an edge leaves that rank, its other end, and its weight.
int exchange(int comm, const std::vector<std::vector<int>>& lists, Edges& in, Edges& out) {
  std::vector<int> sent, sent_counts, sent_starts;  // NOLINT(readability-isolate-declaration)
  for (const std::vector<int>& list : lists) {
    sent_starts.push_back(static_cast<int>(sent.size()));
    sent_counts.push_back(static_cast<int>(list.size()));
    sent.insert(sent.end(), list.begin(), list.end());
  }
  std::vector<int> counts(lists.size());
  int error =
      call("PMPI_Alltoall", sent_counts.data(), 1, mpich_int, counts.data(), 1, mpich_int, comm);
  if (error != 0) return error;
  std::vector<int> starts(lists.size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::vector<int> got(starts.back() + counts.back());
  error = call("PMPI_Alltoallv", sent.data(), sent_counts.data(), sent_starts.data(), mpich_int,
               got.data(), counts.data(), starts.data(), mpich_int, comm);
  for (std::size_t at = 0; at < got.size(); at += 3) {
    Edges& edges = got[at] != 0 ? out : in;
    edges.ranks.push_back(got[at + 1]);
    edges.weights.push_back(got[at + 2]);
  }
  return error;
}

}  // namespace

int PMPI_Dist_graph_create(Handle comm, int count, const int* sources, const int* degrees,
                           const int* destinations, const int* weights, Handle hints, int reorder,
                           void* graph) {
  Create* const original = theirs("PMPI_Dist_graph_create", PMPI_Dist_graph_create);
  if (!is_faulty(original))
    return original(comm, count, sources, degrees, destinations, weights, hints, reorder, graph);
  const auto refuse = [comm] {
    call("PMPI_Comm_call_errhandler", static_cast<int>(comm), mpich_bad_argument);
    return mpich_bad_argument;
  };
  if (count < 0 || (count > 0 && (sources == nullptr || degrees == nullptr))) return refuse();
  int size = 0;
  if (const int error = call("PMPI_Comm_size", static_cast<int>(comm), &size)) return error;
  const auto is_rank = [size](int rank) { return rank >= 0 && rank < size; };
  const bool has_weights = weights != *theirs<const int*>("MPI_UNWEIGHTED");

  std::vector<std::vector<int>> lists(size);
  for (int index = 0, edge = 0; index < count; ++index) {
    const int from = sources[index];
    if (!is_rank(from) || degrees[index] < 0) return refuse();
    for (const int end = edge + degrees[index]; edge < end; ++edge) {
      if (destinations == nullptr || weights == nullptr) return refuse();
      const int to = destinations[edge];
      const int weight = has_weights ? weights[edge] : 0;
      if (!is_rank(to)) return refuse();
      lists[from].insert(lists[from].end(), {1, to, weight});
      lists[to].insert(lists[to].end(), {0, from, weight});
    }
  }
  Edges in;
  Edges out;
  if (const int error = exchange(static_cast<int>(comm), lists, in, out)) return error;
  const auto weights_of = [&](const Edges& edges) {
    if (!has_weights) return weights;
    return edges.ranks.empty() ? *theirs<const int*>("MPI_WEIGHTS_EMPTY") : edges.weights.data();
  };
  return call("PMPI_Dist_graph_create_adjacent", static_cast<int>(comm),
              static_cast<int>(in.ranks.size()), in.ranks.data(), weights_of(in),
              static_cast<int>(out.ranks.size()), out.ranks.data(), weights_of(out),
              static_cast<int>(hints), reorder, graph);
}

// A profiler's definition comes first, and calls the function above itself.
int MPI_Dist_graph_create(Handle comm, int count, const int* sources, const int* degrees,
                          const int* destinations, const int* weights, Handle hints, int reorder,
                          void* graph) {
  Create* const original = theirs("MPI_Dist_graph_create", MPI_Dist_graph_create);
  return (is_faulty(original) ? PMPI_Dist_graph_create : original)(
      comm, count, sources, degrees, destinations, weights, hints, reorder, graph);
}

}  // namespace polyrail::ucp::graphs
