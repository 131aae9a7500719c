// Collectives, at sizes for which an MPI picks different algorithms.
#include <numeric>

#include "check.h"

namespace polyrail::test {
namespace {

std::span<std::byte> share(Buffer& all, int rank, std::size_t size) {
  return std::span{all}.subspan(rank * size, size);
}

// A rank's own share need not have travelled.
void expect_share(const World& world, int from, std::span<const std::byte> bytes,
                  std::uint64_t seed) {
  from == world.rank ? expect(holds(bytes, seed)) : expect_arrived(bytes, seed);
}

void broadcast_from_every_root(const World& world) {
  for (const std::size_t size : {8UL, 3000UL, 3 * mib}) {
    for (int root = 0; root < world.size; ++root) {
      Buffer buffer = root == world.rank ? pattern(size, seed_of(root, size)) : Buffer(size);
      MPI_Bcast(buffer.data(), count_of(buffer), MPI_BYTE, root, world.comm);
      expect_share(world, root, buffer, seed_of(root, size));
    }
  }
}

void gather_scatter_and_gather_to_all(const World& world) {
  const int root = world.size - 1;
  for (const std::size_t size : typical_sizes) {
    const Buffer mine = pattern(size, seed_of(world.rank, size));
    const int count = count_of(mine);
    Buffer all(size * world.size);
    Buffer back(size);
    MPI_Gather(mine.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, root, world.comm);
    MPI_Scatter(all.data(), count, MPI_BYTE, back.data(), count, MPI_BYTE, root, world.comm);
    expect_share(world, root, back, seed_of(world.rank, size));

    all = Buffer(all.size());
    MPI_Allgather(mine.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, world.comm);
    for (int from = 0; from < world.size; ++from) {
      expect_share(world, from, share(all, from, size), seed_of(from, size));
    }
  }
}

void all_to_all_blocking_and_not(const World& world) {
  for (const std::size_t size : typical_sizes) {
    const int count = static_cast<int>(size);
    Buffer out(size * world.size);
    for (int to = 0; to < world.size; ++to) fill(share(out, to, size), seed_of(world.rank, to));
    Buffer first(out.size());
    Buffer second(out.size());
    std::vector<MPI_Request> requests(1);
    MPI_Ialltoall(out.data(), count, MPI_BYTE, first.data(), count, MPI_BYTE, world.comm,
                  requests.data());
    MPI_Alltoall(out.data(), count, MPI_BYTE, second.data(), count, MPI_BYTE, world.comm);
    wait_all(requests);
    for (int from = 0; from < world.size; ++from) {
      expect_share(world, from, share(first, from, size), seed_of(from, world.rank));
      expect_share(world, from, share(second, from, size), seed_of(from, world.rank));
    }
  }
}

void reductions_add_up(const World& world) {
  const auto sum = [](long ranks, long index) { return ranks * index + ranks * (ranks - 1) / 2; };
  for (const int each : {1, 300, 50'000}) {
    std::vector<long> mine(static_cast<std::size_t>(each) * world.size);
    std::iota(mine.begin(), mine.end(), world.rank);
    std::vector<long> all(mine.size());
    std::vector<long> so_far(mine.size());
    std::vector<long> part(each);
    MPI_Allreduce(mine.data(), all.data(), count_of(mine), MPI_LONG, MPI_SUM, world.comm);
    MPI_Scan(mine.data(), so_far.data(), count_of(mine), MPI_LONG, MPI_SUM, world.comm);
    MPI_Reduce_scatter_block(mine.data(), part.data(), each, MPI_LONG, MPI_SUM, world.comm);
    for (int index = 0; index < count_of(mine); ++index) {
      expect(all[index] == sum(world.size, index) && so_far[index] == sum(world.rank + 1, index));
    }
    for (int index = 0; index < each; ++index) {
      expect(part[index] == sum(world.size, world.rank * each + index));
    }
  }
}

void halves_talk_through_an_intercommunicator(const World& world) {
  MPI_Comm half{};
  MPI_Comm across{};
  MPI_Comm_split(world.comm, world.leads() ? 0 : 1, -world.rank, &half);
  MPI_Intercomm_create(half, 0, world.comm, world.leads() ? world.size - 1 : world.size / 2 - 1, 9,
                       &across);
  const int mine = 1 << world.rank;
  int ours = 0;
  int theirs = 0;
  MPI_Allreduce(&mine, &ours, 1, MPI_INT, MPI_BOR, half);
  MPI_Allreduce(&mine, &theirs, 1, MPI_INT, MPI_BOR, across);
  const int lower = (1 << world.size / 2) - 1;
  const int upper = lower << world.size / 2;
  expect(ours == (world.leads() ? lower : upper) && theirs == (world.leads() ? upper : lower));
  MPI_Comm_free(&across);
  MPI_Comm_free(&half);
}

}  // namespace

std::vector<Case> collective_cases() {
  return {CASE(broadcast_from_every_root), CASE(gather_scatter_and_gather_to_all),
          CASE(all_to_all_blocking_and_not), CASE(reductions_add_up),
          CASE(halves_talk_through_an_intercommunicator)};
}

}  // namespace polyrail::test
