// What programs do that works on an MPI's own transport, and has failed on a way to polyrail.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <thread>

#include "check.h"

namespace polyrail::test {
namespace {

// A row of numbers with a gap of -1 after each.
struct Strided {
  explicit Strided(int count) : numbers(2UL * count, -1) {
    MPI_Type_vector(count, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
  }
  ~Strided() { MPI_Type_free(&type); }
  Strided(const Strided&) = delete;
  Strided& operator=(const Strided&) = delete;

  void count_from(int first) {
    for (int index = 0; index < count_of(numbers); index += 2) numbers[index] = first + index / 2;
  }
  void expect_counts_from(int first) const {
    for (int index = 0; index < count_of(numbers); ++index) {
      expect(numbers[index] == (index % 2 == 0 ? first + index / 2 : -1));
    }
  }

  std::vector<int> numbers;
  MPI_Datatype type{};
};

constexpr std::array typical_counts{3, 700, 100'000};

void a_matched_probe_fills_a_strided_type(const World& world) {
  for (const int count : typical_counts) {
    std::vector<int> out(count);
    std::iota(out.begin(), out.end(), world.rank);
    std::vector<MPI_Request> requests(1);
    MPI_Isend(out.data(), count, MPI_INT, world.partner(), 0, world.comm, requests.data());
    Strided in{count};
    MPI_Message message{};
    MPI_Mprobe(world.partner(), 0, world.comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in.numbers.data(), 1, in.type, &message, MPI_STATUS_IGNORE);
    in.expect_counts_from(world.partner());
    wait_all(requests);
  }
}

// mpi4py.futures does this.
void a_matched_probe_completes_a_synchronous_send(const World& world) {
  for (const std::size_t size : typical_sizes) {
    Buffer buffer = world.leads() ? pattern(size, 1) : Buffer(size);
    if (world.leads()) {
      MPI_Ssend(buffer.data(), count_of(buffer), MPI_BYTE, world.partner(), 0, world.comm);
      continue;
    }
    MPI_Message message{};
    MPI_Mprobe(world.partner(), 0, world.comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(buffer.data(), count_of(buffer), MPI_BYTE, &message, MPI_STATUS_IGNORE);
    expect_arrived(buffer, 1);
  }
}

void persistent_sends_of_each_mode_restart_on_a_strided_type(const World& world) {
  Buffer attached(4 * mib);
  MPI_Buffer_attach(attached.data(), count_of(attached));
  for (const auto prepare : {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init}) {
    for (const int count : typical_counts) {
      Strided out{count};
      Strided in{count};
      std::array<MPI_Request, 2> requests{};
      MPI_Recv_init(in.numbers.data(), 1, in.type, world.partner(), 0, world.comm, &requests[0]);
      prepare(out.numbers.data(), 1, out.type, world.partner(), 0, world.comm, &requests[1]);
      for (int round = 0; round < 3; ++round) {
        out.count_from(world.rank + round);
        MPI_Start(&requests[0]);
        MPI_Barrier(world.comm);
        MPI_Start(&requests[1]);
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        in.expect_counts_from(world.partner() + round);
      }
      for (MPI_Request& request : requests) MPI_Request_free(&request);
    }
  }
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(&detached, &size);
}

void both_send_before_they_receive(const World& world, std::size_t size, int count) {
  Buffer buffer(size);
  for (int index = 0; index < count; ++index) {
    fill(buffer, seed_of(world.rank, index));
    MPI_Send(buffer.data(), count_of(buffer), MPI_BYTE, world.partner(), 0, world.comm);
  }
  for (int index = 0; index < count; ++index) {
    receive(world, buffer, world.partner(), 0);
    expect_arrived(buffer, seed_of(world.partner(), index));
  }
}

// Each of these is at least twice a peer's credit.
void many_sends_end_before_their_receives(const World& world) {
  both_send_before_they_receive(world, 300, 25'000);
  both_send_before_they_receive(world, 4000, 3000);
}

// Open MPI's own TCP takes these at once.
void long_sends_end_before_their_receives(const World& world) {
  both_send_before_they_receive(world, 60'000, 200);
}

// The message arrives while its receiver is outside MPI.
void a_late_cancel_loses_no_message(const World& world) {
  for (const std::size_t size : typical_sizes) {
    for (const int source : {MPI_ANY_SOURCE, world.partner()}) {
      Buffer buffer = world.leads() ? pattern(size, 1) : Buffer(size);
      MPI_Request request{};
      MPI_Barrier(world.comm);
      if (world.leads()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        MPI_Send(buffer.data(), count_of(buffer), MPI_BYTE, world.partner(), 0, world.comm);
        continue;
      }
      MPI_Irecv(buffer.data(), count_of(buffer), MPI_BYTE, source, 0, world.comm, &request);
      std::this_thread::sleep_for(std::chrono::milliseconds(40));
      MPI_Cancel(&request);
      MPI_Status status;
      MPI_Wait(&request, &status);
      int is_cancelled = 0;
      MPI_Test_cancelled(&status, &is_cancelled);
      if (is_cancelled != 0) status = receive(world, buffer, world.partner(), 0);
      expect(status.MPI_SOURCE == world.partner() && bytes_in(status) == count_of(buffer));
      expect_arrived(buffer, 1);
    }
  }
}

// Rank r names r edges from each rank to the one that is r further on, with the weight r.
void a_graph_has_the_edges_that_any_rank_has_named(const World& world) {
  std::vector<int> sources(world.size);
  std::iota(sources.begin(), sources.end(), 0);
  const std::vector<int> degrees(world.size, world.rank);
  std::vector<int> destinations;
  for (const int from : sources)
    destinations.insert(destinations.end(), world.rank, (from + world.rank) % world.size);
  const std::vector<int> weights(destinations.size() + 1, world.rank);
  for (int round = 0; round < 30; ++round) {
    const bool has_weights = round % 2 == 0;
    MPI_Comm graph{};
    MPI_Dist_graph_create(world.comm, world.size, sources.data(), degrees.data(),
                          destinations.empty() ? sources.data() : destinations.data(),
                          has_weights ? weights.data() : MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    const int edges = world.size * (world.size - 1) / 2;
    std::array<int, 3> counts{};
    MPI_Dist_graph_neighbors_count(graph, counts.data(), &counts[1], &counts[2]);
    expect(counts == std::array{edges, edges, has_weights ? 1 : 0});
    std::vector<int> lists(4UL * edges);
    const auto list = [&](std::size_t index) { return &lists[index * edges]; };
    MPI_Dist_graph_neighbors(graph, edges, list(0), list(1), edges, list(2), list(3));
    for (int edge = 0; has_weights && edge < edges; ++edge) {
      expect((list(0)[edge] + list(1)[edge]) % world.size == world.rank);
      expect((world.rank + list(3)[edge]) % world.size == list(2)[edge]);
    }
    // The preloaded library passes the first of these on.
    (round == 0 ? MPI_Comm_disconnect : MPI_Comm_free)(&graph);
    expect(graph == MPI_COMM_NULL);
  }
}

// Programs pick their GPU by their rank in this group.
void ranks_know_who_shares_their_host(const World& world) {
  using Name = std::array<char, MPI_MAX_PROCESSOR_NAME>;
  std::vector<Name> names(world.size);
  int length = 0;
  MPI_Get_processor_name(names[world.rank].data(), &length);
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, names.data(), sizeof(Name), MPI_CHAR, world.comm);
  const Name mine = names[world.rank];
  const Host host{world};
  expect(host.size == std::ranges::count(names, mine));
  expect(host.rank == std::count(names.begin(), names.begin() + world.rank, mine));
}

void a_neighbours_window_needs_no_call_by_its_owner(const World& world) {
  const Host host{world};
  long* memory = nullptr;
  MPI_Win window{};
  MPI_Win_allocate(sizeof(long), 1, MPI_INFO_NULL, host.comm, static_cast<void*>(&memory), &window);
  *memory = 0;
  MPI_Barrier(host.comm);
  MPI_Win_lock_all(0, window);
  const auto tell_the_first = [&](long value) {
    MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
  };
  // An MPI may put off taking the lock until the first access.
  if (host.rank == 1) tell_the_first(1);
  MPI_Barrier(host.comm);
  if (host.rank == 1) tell_the_first(2);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (host.rank == 0 && host.size > 1 && std::atomic_ref{*memory} != 2) {
    expect(std::chrono::steady_clock::now() < deadline);
    std::this_thread::yield();
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

void a_program_sleeps_for_a_second(const World& /*world*/) { expect(sleep(1) == 0); }

// This is how the kernel ends a rank that has run out of memory.
void the_last_rank_is_killed_in_a_ring(const World& world) {
  Buffer buffer(64 * kib);
  for (int round = 0;; ++round) {
    if (world.rank == world.size - 1 && round == 10) {
      std::printf("pid %d is killed\n", getpid());
      std::fflush(stdout);
      raise(SIGKILL);
    }
    MPI_Sendrecv_replace(buffer.data(), count_of(buffer), MPI_BYTE, world.next(), 0,
                         world.previous(), 0, world.comm, MPI_STATUS_IGNORE);
  }
}

// Rank 0 has nothing to send when its peer dies, so only its receives can tell it.
void a_rank_that_only_receives_learns_of_a_death(const World& world) {
  MPI_Comm_set_errhandler(world.comm, MPI_ERRORS_RETURN);
  MPI_Barrier(world.comm);
  if (world.rank != 0) raise(SIGKILL);
  int value = 0;
  const auto receive = [&] {
    return MPI_Recv(&value, 1, MPI_INT, 1, 0, world.comm, MPI_STATUS_IGNORE);
  };
  expect(receive() != MPI_SUCCESS);
  expect(receive() != MPI_SUCCESS);
  MPI_Probe(1, 0, world.comm, MPI_STATUS_IGNORE);
  expect(receive() != MPI_SUCCESS);
  std::puts("every call has failed");
  std::fflush(stdout);
  _exit(0);
}

}  // namespace

std::vector<Case> habit_cases() {
  return {CASE(a_matched_probe_fills_a_strided_type),
          CASE(a_matched_probe_completes_a_synchronous_send),
          CASE(persistent_sends_of_each_mode_restart_on_a_strided_type),
          CASE(many_sends_end_before_their_receives),
          CASE(long_sends_end_before_their_receives),
          CASE(a_late_cancel_loses_no_message),
          CASE(a_graph_has_the_edges_that_any_rank_has_named),
          CASE(ranks_know_who_shares_their_host),
          CASE(a_neighbours_window_needs_no_call_by_its_owner)};
}

std::vector<Case> fatal_cases() {
  return {CASE(the_last_rank_is_killed_in_a_ring),
          CASE(a_rank_that_only_receives_learns_of_a_death)};
}

std::vector<Case> idle_cases() { return {CASE(a_program_sleeps_for_a_second)}; }

}  // namespace polyrail::test
