// mpi_check NAME...: runs self-checking cases, or groups of them, on an even number of ranks.
// ^NAME leaves out a case that was named before. With --repeat, they run until a file `stop`
// exists.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <map>
#include <string_view>

#include "check.h"

namespace polyrail::test {
namespace {

std::atomic<unsigned long> bytes_arrived;

// Empty if a name is unknown.
std::vector<Case> cases_named(const std::vector<std::string_view>& names) {
  const std::map<std::string_view, std::vector<Case>> groups{{"messages", message_cases()},
                                                             {"matching", matching_cases()},
                                                             {"collectives", collective_cases()},
                                                             {"windows", window_cases()},
                                                             {"threads", thread_cases()},
                                                             {"habits", habit_cases()},
                                                             {"idle", idle_cases()},
                                                             {"fatal", fatal_cases()}};
  std::vector<Case> chosen;
  for (const std::string_view name : names) {
    const std::size_t before = chosen.size();
    if (name.starts_with('^')) {
      std::erase_if(chosen, [&](const Case& one) { return name.substr(1) == one.name; });
      continue;
    }
    for (const auto& group : groups) {
      std::ranges::copy_if(group.second, std::back_inserter(chosen), [&](const Case& one) {
        return name == group.first || name == one.name;
      });
    }
    if (chosen.size() == before) return {};
  }
  return chosen;
}

bool needs_threads(const Case& one) {
  return std::ranges::count(thread_cases(), one.run, &Case::run) > 0;
}

bool is_told_to_stop() {
  int exists = access("stop", F_OK) == 0 ? 1 : 0;
  MPI_Bcast(&exists, 1, MPI_INT, 0, MPI_COMM_WORLD);
  return exists != 0;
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
}

void report(const World& world) {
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
  std::vector<std::string_view> names{argv + 1, argv + argc};
  const bool repeats = std::erase(names, "--repeat") > 0;
  const std::vector<Case> cases = cases_named(names);
  // The level decides what an MPI asks of polyrail, so the other groups keep to the lowest.
  const int wanted =
      std::ranges::any_of(cases, needs_threads) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int given = 0;
  MPI_Init_thread(&argc, &argv, wanted, &given);
  expect(given >= wanted);

  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  const bool understood = !cases.empty() && world.size % 2 == 0;
  if (understood) {
    run(cases, world);
    while (repeats && !is_told_to_stop()) run(cases, world);
    report(world);
  } else if (world.rank == 0) {
    std::fputs(
        "usage: mpirun -np EVEN mpi_check [--repeat] GROUP|CASE|^CASE...\n"
        "groups: messages, matching, collectives, habits, windows, threads, idle, fatal\n",
        stderr);
  }
  MPI_Finalize();
  return understood ? EXIT_SUCCESS : EXIT_FAILURE;
}
