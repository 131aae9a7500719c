// MPI_THREAD_MULTIPLE: several threads of each rank at once.
#include <array>
#include <atomic>
#include <mutex>
#include <thread>

#include "window.h"

namespace polyrail::test {
namespace {

constexpr int threads = 3;

void in_each_thread(const auto& work) {
  std::array<std::jthread, threads> running;
  for (int thread = 0; thread < threads; ++thread) running[thread] = std::jthread{work, thread};
}

void each_thread_has_a_stream_of_its_own(const World& world) {
  in_each_thread([&world](int thread) {
    for (int round = 0; round < 30; ++round) {
      const int occasion = round * threads + thread;
      Buffer buffer = pattern(typical_sizes[round % 3], seed_of(world.rank, occasion));
      MPI_Sendrecv_replace(buffer.data(), count_of(buffer), MPI_BYTE, world.next(), thread,
                           world.previous(), thread, world.comm, MPI_STATUS_IGNORE);
      expect_arrived(buffer, seed_of(world.previous(), occasion));
    }
  });
}

void threads_that_probe_one_stream_take_each_message_once(const World& world) {
  constexpr int each = 20;
  std::array<std::atomic<int>, threads * each> taken{};
  in_each_thread([&](int thread) {
    for (int round = 0; round < each; ++round) {
      const int tag = thread * each + round;
      const Buffer out = pattern(typical_sizes[tag % 3], seed_of(world.rank, tag));
      std::vector<MPI_Request> requests;
      start_send(world, out, world.partner(), tag, requests);

      MPI_Message message{};
      MPI_Status status;
      MPI_Mprobe(world.partner(), MPI_ANY_TAG, world.comm, &message, &status);
      Buffer in(bytes_in(status));
      MPI_Mrecv(in.data(), count_of(in), MPI_BYTE, &message, MPI_STATUS_IGNORE);
      expect(in.size() == typical_sizes[status.MPI_TAG % 3] && ++taken.at(status.MPI_TAG) == 1);
      expect_arrived(in, seed_of(world.partner(), status.MPI_TAG));
      wait_all(requests);
    }
  });
}

void collectives_run_side_by_side(const World& world) {
  std::array<MPI_Comm, threads> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(world.comm, &comm);
  in_each_thread([&](int thread) {
    for (int round = 0; round < 20; ++round) {
      int value = world.rank + thread * round;
      MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, comms[thread]);
      expect(value == world.size - 1 + thread * round);
    }
  });
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

// Each thread reads back what it has put, so a flush that ends early shows as old bytes.
void share_a_window(const World& world, bool in_turns, int rounds, MPI_Aint part) {
  const Window window{world, static_cast<std::size_t>(threads * part)};
  std::mutex turn;
  MPI_Win_lock_all(0, window.handle);
  in_each_thread([&](int thread) {
    for (int round = 0; round < rounds; ++round) {
      const std::uint64_t seed = seed_of(world.rank, round * threads + thread);
      const Buffer out = pattern(part, seed);
      Buffer in(part);
      std::unique_lock alone{turn, std::defer_lock};
      if (in_turns) alone.lock();
      put(out, world.next(), thread * part, window.handle);
      MPI_Win_flush(world.next(), window.handle);
      get(in, world.next(), thread * part, window.handle);
      MPI_Win_flush(world.next(), window.handle);
      expect_arrived(in, seed);
    }
  });
  MPI_Win_unlock_all(window.handle);
}

void threads_take_turns_at_a_window(const World& world) { share_a_window(world, true, 10, 20'000); }

void threads_flush_a_window_at_once(const World& world) { share_a_window(world, false, 100, 4096); }

void threads_end_while_others_flush(const World& world) {
  const Window window{world, threads};
  MPI_Win_lock_all(0, window.handle);
  for (int generation = 0; generation < 30; ++generation) {
    in_each_thread([&](int thread) {
      const Buffer out(1, static_cast<std::byte>(generation));
      for (int round = 0; round <= 10 * thread; ++round) {
        put(out, world.next(), thread, window.handle);
        MPI_Win_flush(world.next(), window.handle);
      }
    });
  }
  MPI_Win_unlock_all(window.handle);
  MPI_Barrier(world.comm);
  expect(window.contents() == Buffer(threads, std::byte{29}));
}

}  // namespace

std::vector<Case> thread_cases() {
  return {CASE(each_thread_has_a_stream_of_its_own),
          CASE(threads_that_probe_one_stream_take_each_message_once),
          CASE(collectives_run_side_by_side),
          CASE(threads_take_turns_at_a_window),
          CASE(threads_flush_a_window_at_once),
          CASE(threads_end_while_others_flush)};
}

}  // namespace polyrail::test
