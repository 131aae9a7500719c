// mpi_check GROUP [CASE]: runs a group of self-checking cases on an even number of ranks.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "check.h"

namespace polyrail::test {
namespace {

std::atomic<unsigned long> bytes_arrived;

std::vector<Case> cases_named(std::string_view group, std::string_view only) {
  const std::map<std::string_view, std::vector<Case> (*)()> groups{
      {"messages", message_cases},
      {"matching", matching_cases},
      {"collectives", collective_cases},
      {"windows", window_cases},
      {"threads", thread_cases}};
  if (!groups.contains(group)) return {};
  std::vector<Case> cases = groups.at(group)();
  std::erase_if(cases, [only](const Case& one) { return !only.empty() && one.name != only; });
  return cases;
}

void run(const std::vector<Case>& cases, World world) {
  for (const Case& one : cases) {
    if (world.rank == 0) std::printf("%s\n", one.name);
    std::fflush(stdout);
    MPI_Comm_dup(MPI_COMM_WORLD, &world.comm);
    one.run(world);
    MPI_Comm_free(&world.comm);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  const unsigned long mine = bytes_arrived;
  unsigned long all = 0;
  MPI_Reduce(&mine, &all, 1, MPI_UNSIGNED_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
  if (world.rank == 0) std::printf("passed, with %lu bytes checked between ranks\n", all);
}

}  // namespace

void expect(bool truth, std::source_location where) {
  if (truth) return;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::fprintf(stderr, "rank %d: the check at %s:%u failed\n", rank, where.file_name(),
               where.line());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void expect_arrived(std::span<const std::byte> bytes, std::uint64_t seed,
                    std::source_location where) {
  expect(holds(bytes, seed), where);
  bytes_arrived += bytes.size();
}

}  // namespace polyrail::test

int main(int argc, char** argv) {
  using namespace polyrail::test;
  const std::string_view group = argc > 1 ? argv[1] : "";
  const std::vector<Case> cases = cases_named(group, argc > 2 ? argv[2] : "");
  // The level decides what an MPI asks of the provider, so the other groups keep to the lowest.
  const int wanted = group == "threads" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int given = 0;
  MPI_Init_thread(&argc, &argv, wanted, &given);
  expect(given >= wanted);

  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  const bool understood = !cases.empty() && world.size % 2 == 0;
  if (understood) {
    run(cases, world);
  } else if (world.rank == 0) {
    std::fputs(
        "usage: mpirun -np EVEN mpi_check messages|matching|collectives|windows|threads [CASE]\n",
        stderr);
  }
  MPI_Finalize();
  return understood ? EXIT_SUCCESS : EXIT_FAILURE;
}
