// What the launcher of a parallel job, such as mpirun or srun, has told this process.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace polyrail::os {

// Slurm gives the last one to any task, but the others only to one that is started for an MPI.
inline constexpr std::array rank_variables{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                           "SLURM_PROCID"};

// Returns the process's rank in its job, or nothing if no launcher has given it one.
inline std::optional<std::uint32_t> launcher_rank() noexcept {
  for (const char* const name : rank_variables) {
    const char* const value = std::getenv(name);
    if (value == nullptr) continue;
    const char* const last = value + std::strlen(value);
    std::uint32_t rank = 0;
    const auto [end, error] = std::from_chars(value, last, rank);
    if (error == std::errc{} && end == last) return rank;
  }
  return std::nullopt;
}

inline bool is_mpi_rank() noexcept {
  return std::any_of(rank_variables.begin(), rank_variables.end() - 1,
                     [](const char* name) { return std::getenv(name) != nullptr; });
}

// Returns how many ranks of the job run on this host, or 1 if no launcher has said. Slurm gives a
// list for all hosts, such as "8(x3),7", of which the first number stands for all.
inline std::uint32_t launcher_local_ranks() noexcept {
  for (const char* const name : {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE",
                                 "SLURM_STEP_TASKS_PER_NODE"}) {
    const char* const value = std::getenv(name);
    std::uint32_t ranks = 0;
    if (value != nullptr) std::from_chars(value, value + std::strlen(value), ranks);
    if (ranks != 0) return ranks;
  }
  return 1;
}

}  // namespace polyrail::os
