// What the cases of mpi_check share. The program needs only MPI, so that any MPI can build it.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <vector>

#include "support/pattern.h"

namespace polyrail::test {

// A case has a communicator to itself. There is an even number of ranks.
struct World {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;

  [[nodiscard]] int next() const { return (rank + 1) % size; }
  [[nodiscard]] int previous() const { return (rank + size - 1) % size; }
  // Ranks are paired across the halves, and so across two hosts. The lower of a pair leads.
  [[nodiscard]] int partner() const { return (rank + size / 2) % size; }
  [[nodiscard]] bool leads() const { return rank < size / 2; }
};

// The ranks on our host.
struct Host : World {
  explicit Host(const World& world) {
    MPI_Comm_split_type(world.comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }
  ~Host() { MPI_Comm_free(&comm); }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
};

struct Case {
  const char* name;
  void (*run)(const World&);
};

#define CASE(function) (Case{#function, function})

std::vector<Case> message_cases();
std::vector<Case> matching_cases();
std::vector<Case> collective_cases();
std::vector<Case> window_cases();
std::vector<Case> thread_cases();
std::vector<Case> habit_cases();
std::vector<Case> fatal_cases();
std::vector<Case> idle_cases();

// Ends the job unless it is true.
void expect(bool truth, std::source_location where = std::source_location::current());

// Checks bytes that came from another rank, and adds them to what the transport must have moved.
void expect_arrived(std::span<const std::byte> bytes, std::uint64_t seed,
                    std::source_location where = std::source_location::current());

// A seed that tells the sender and the occasion.
constexpr std::uint64_t seed_of(int rank, std::uint64_t occasion) {
  return (occasion << 16) + static_cast<std::uint64_t>(rank) + 1;
}

inline int count_of(const auto& container) { return static_cast<int>(container.size()); }

inline int bytes_in(const MPI_Status& status) {
  int count = 0;
  MPI_Get_count(&status, MPI_BYTE, &count);
  return count;
}

inline void wait_all(std::vector<MPI_Request>& requests) {
  MPI_Waitall(count_of(requests), requests.data(), MPI_STATUSES_IGNORE);
  requests.clear();
}

inline void start_send(const World& world, const Buffer& out, int to, int tag,
                       std::vector<MPI_Request>& requests) {
  MPI_Isend(out.data(), count_of(out), MPI_BYTE, to, tag, world.comm, &requests.emplace_back());
}

inline MPI_Status receive(const World& world, Buffer& in, int from, int tag) {
  MPI_Status status;
  MPI_Recv(in.data(), count_of(in), MPI_BYTE, from, tag, world.comm, &status);
  return status;
}

// One of each protocol: inline, eager, and by rendezvous.
inline const std::vector<std::size_t> typical_sizes{8, 3000, 300'000};

}  // namespace polyrail::test
