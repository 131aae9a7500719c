// One-sided communication: each kind of synchronisation and of window, and atomics.
#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

#include "window.h"

namespace polyrail::test {
namespace {

#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION < 5
constexpr bool open_mpi_4 = true;
#else
constexpr bool open_mpi_4 = false;
#endif

void fences_enclose_puts_and_gets(const World& world) {
  constexpr std::size_t margin = 13;
  for (const std::size_t size : {1UL, 8UL, 3000UL, 70'000UL, 3 * mib + 1}) {
    const Window window{world, size + 2 * margin};
    const Buffer out = pattern(size, seed_of(world.rank, size));
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window.handle);
    put(out, world.next(), margin, window.handle);
    MPI_Win_fence(0, window.handle);
    const std::span memory{window.memory};
    expect_arrived(memory.subspan(margin, size), seed_of(world.previous(), size));
    expect(blank(memory.first(margin)) && blank(memory.last(margin)));

    Buffer in(size);
    get(in, world.next(), margin, window.handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
    expect_arrived(in, seed_of(world.rank, size));
  }
}

MPI_Group group_of(const World& world, int rank) {
  MPI_Group all{};
  MPI_Group one{};
  MPI_Comm_group(world.comm, &all);
  MPI_Group_incl(all, 1, &rank, &one);
  MPI_Group_free(&all);
  return one;
}

void post_start_complete_wait(const World& world) {
  MPI_Group origin = group_of(world, world.previous());
  MPI_Group target = group_of(world, world.next());
  const Window window{world, typical_sizes.back()};
  for (const std::size_t size : typical_sizes) {
    const Buffer out = pattern(size, seed_of(world.rank, size));
    MPI_Win_post(origin, 0, window.handle);
    MPI_Win_start(target, 0, window.handle);
    put(out, world.next(), 0, window.handle);
    MPI_Win_complete(window.handle);
    MPI_Win_wait(window.handle);
    expect_arrived(std::span{window.memory}.first(size), seed_of(world.previous(), size));
  }
  MPI_Group_free(&origin);
  MPI_Group_free(&target);
}

void an_exclusive_lock_loses_no_update(const World& world) {
  constexpr long rounds = 20;
  const Window window{world, sizeof(long)};
  for (long round = 0; round < rounds; ++round) {
    long value = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle);
    MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.handle);
    MPI_Win_flush(0, window.handle);
    ++value;
    MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.handle);
    MPI_Win_unlock(0, window.handle);
  }
  MPI_Barrier(world.comm);
  expect(window.number_at<long>(0) == (world.rank == 0 ? rounds * world.size : 0));
}

// The barrier goes by other means than the put, so it would overtake a flush that ended early.
void a_flush_means_that_the_target_has_the_bytes(const World& world) {
  const Window window{world, typical_sizes.back()};
  MPI_Win_lock_all(0, window.handle);
  for (int round = 0; round < 12; ++round) {
    Buffer out = pattern(typical_sizes[round % 3], seed_of(world.rank, round));
    put(out, world.next(), 0, window.handle);
    MPI_Win_flush_local(world.next(), window.handle);
    std::ranges::fill(out, std::byte{0xee});
    MPI_Win_flush_all(window.handle);
    MPI_Barrier(world.comm);
    MPI_Win_sync(window.handle);
    expect_arrived(std::span{window.memory}.first(out.size()), seed_of(world.previous(), round));
    MPI_Barrier(world.comm);
  }
  MPI_Win_unlock_all(window.handle);
}

void requests_complete_strided_puts_and_gets(const World& world) {
  constexpr int blocks = 300;
  constexpr int block = 100;
  MPI_Datatype strided{};
  MPI_Type_vector(blocks, block, 2 * block, MPI_BYTE, &strided);
  MPI_Type_commit(&strided);
  const Buffer out = pattern(blocks * block, seed_of(world.rank, 0));
  Buffer in(out.size());
  const Window window{world, 2 * out.size()};
  std::vector<MPI_Request> requests;
  MPI_Win_lock(MPI_LOCK_SHARED, world.next(), 0, window.handle);
  MPI_Rput(out.data(), count_of(out), MPI_BYTE, world.next(), 0, 1, strided, window.handle,
           &requests.emplace_back());
  wait_all(requests);
  MPI_Win_flush(world.next(), window.handle);
  MPI_Rget(in.data(), count_of(in), MPI_BYTE, world.next(), 0, 1, strided, window.handle,
           &requests.emplace_back());
  wait_all(requests);
  expect_arrived(in, seed_of(world.rank, 0));
  MPI_Win_unlock(world.next(), window.handle);
  MPI_Type_free(&strided);

  MPI_Barrier(world.comm);
  const Buffer mine = window.contents();
  for (int gap = 1; gap < 2 * blocks; gap += 2) {
    expect(blank(std::span{mine}.subspan(gap * block, block)));
  }
}

// Each rank draws tickets from the last, and no number may be missing or drawn twice.
template <typename Number>
void draw_tickets(const World& world, MPI_Datatype type) {
  const Window window{world, sizeof(Number)};
  const Number one = 1;
  std::vector<Number> mine(25);
  MPI_Win_lock_all(0, window.handle);
  for (Number& ticket : mine) {
    MPI_Fetch_and_op(&one, &ticket, type, world.size - 1, 0, MPI_SUM, window.handle);
    MPI_Win_flush(world.size - 1, window.handle);
  }
  MPI_Win_unlock_all(window.handle);
  std::vector<Number> all(mine.size() * world.size);
  MPI_Allgather(mine.data(), count_of(mine), type, all.data(), count_of(mine), type, world.comm);
  std::ranges::sort(all);
  for (int index = 0; index < count_of(all); ++index) {
    expect(all[index] == static_cast<Number>(index));
  }
}

void fetch_and_add_gives_each_number_once(const World& world) {
  draw_tickets<int>(world, MPI_INT);
  draw_tickets<std::uint64_t>(world, MPI_UINT64_T);
}

void fetch_and_add_takes_doubles(const World& world) { draw_tickets<double>(world, MPI_DOUBLE); }

void compare_and_swap_has_one_winner(const World& world) {
  constexpr int rounds = 10;
  const Window window{world, rounds * sizeof(long)};
  const long vacant = 0;
  const long claim = world.rank + 1;
  MPI_Win_lock_all(0, window.handle);
  for (int round = 0; round < rounds; ++round) {
    const int target = round % world.size;
    // Open MPI 4.1.4 crashes if a rank is its own target, also on its own transport.
    const bool competes = !open_mpi_4 || target != world.rank;
    long before = -1;
    if (competes) {
      MPI_Compare_and_swap(&claim, &vacant, &before, MPI_LONG, target,
                           round * MPI_Aint{sizeof(long)}, window.handle);
    }
    MPI_Win_flush_all(window.handle);
    const long won = before == vacant ? claim : 0;
    long winner = 0;
    MPI_Allreduce(&won, &winner, 1, MPI_LONG, MPI_SUM, world.comm);
    expect(!competes || winner == (before == vacant ? claim : before));
  }
  MPI_Win_unlock_all(window.handle);
}

void accumulates_from_all_ranks_add_up(const World& world) {
  for (const int count : {1, 10, 20'000}) {
    const Window window{world, count * sizeof(long)};
    std::vector<long> mine(count);
    std::iota(mine.begin(), mine.end(), world.rank);
    MPI_Win_fence(0, window.handle);
    for (int to = 0; to < world.size; ++to) {
      MPI_Accumulate(mine.data(), count, MPI_LONG, to, 0, count, MPI_LONG, MPI_SUM, window.handle);
    }
    MPI_Win_fence(0, window.handle);
    std::vector<long> sums(count);
    MPI_Get_accumulate(mine.data(), count, MPI_LONG, sums.data(), count, MPI_LONG, world.next(), 0,
                       count, MPI_LONG, MPI_REPLACE, window.handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
    for (long index = 0; index < count; ++index) {
      expect(sums[index] == world.size * index + world.size * (world.size - 1) / 2);
    }
    expect(window.number_at<long>((count - 1) * sizeof(long)) == world.previous() + count - 1);
  }
}

void accumulates_take_other_operations_than_sums(const World& world) {
  const Window window{world, 2 * sizeof(int)};
  const int bit = 1 << world.rank;
  MPI_Win_fence(0, window.handle);
  for (int to = 0; to < world.size; ++to) {
    MPI_Accumulate(&bit, 1, MPI_INT, to, 0, 1, MPI_INT, MPI_MAX, window.handle);
    MPI_Accumulate(&bit, 1, MPI_INT, to, sizeof(int), 1, MPI_INT, MPI_BXOR, window.handle);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
  expect(window.number_at<int>(0) == 1 << (world.size - 1));
  expect(window.number_at<int>(sizeof(int)) == (1 << world.size) - 1);
}

// As in a window of packed structures. The hints make MPICH use the provider's atomics.
void accumulates_need_no_alignment(const World& world) {
  MPI_Info hints{};
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "accumulate_ops", "same_op");
  MPI_Info_set(hints, "accumulate_ordering", "none");
  MPI_Info_set(hints, "accumulate_noncontig_dtype", "false");
  MPI_Info_set(hints, "accumulate_max_bytes", "8");
  MPI_Info_set(hints, "which_accumulate_ops", "sum");
  MPI_Info_set(hints, "disable_shm_accumulate", "true");
  const Window window{world, 3 * sizeof(long), hints};
  MPI_Info_free(&hints);
  const long mine = world.rank + 1;
  MPI_Win_fence(0, window.handle);
  for (int to = 0; to < world.size; ++to) {
    MPI_Accumulate(&mine, 1, MPI_LONG, to, 3, 1, MPI_LONG, MPI_SUM, window.handle);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
  expect(window.number_at<long>(3) == world.size * (world.size + 1) / 2);
}

void accumulates_take_a_strided_type_of_padded_pairs(const World& world) {
  struct Pair {
    double value;
    int place;
  };
  constexpr int count = 6;
  const Window window{world, 2 * sizeof(Pair) * count};
  MPI_Datatype strided{};
  MPI_Type_vector(count, 1, 2, MPI_DOUBLE_INT, &strided);
  MPI_Type_commit(&strided);
  std::vector<Pair> mine;
  for (int index = 0; index < count; ++index) mine.push_back({1.0 + index, 7 + index});
  MPI_Win_fence(0, window.handle);
  MPI_Accumulate(mine.data(), count, MPI_DOUBLE_INT, world.next(), 0, 1, strided, MPI_MAXLOC,
                 window.handle);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
  for (int index = 0; index < count; ++index) {
    const std::size_t at = 2 * sizeof(Pair) * index;
    expect(window.number_at<double>(at) == 1.0 + index);
    expect(window.number_at<int>(at + sizeof(double)) == 7 + index);
  }
  MPI_Type_free(&strided);
}

void a_dynamic_window_takes_many_regions(const World& world) {
  constexpr std::size_t apart = 8192;
  Buffer memory(200 * apart);
  MPI_Win window{};
  MPI_Win_create_dynamic(MPI_INFO_NULL, world.comm, &window);
  for (std::size_t at = 0; at < memory.size(); at += apart)
    expect(MPI_Win_attach(window, &memory[at], 8) == MPI_SUCCESS);
  MPI_Win_free(&window);
}

// The standard forbids this, but some of MPICH's own tests do it.
void a_windows_memory_is_freed_before_the_window(const World& world) {
  MPI_Win window{};
  {
    Buffer memory(40 << 20);  // so large that freeing it unmaps it
    MPI_Win_create(memory.data(), count_of(memory), 1, MPI_INFO_NULL, world.comm, &window);
    MPI_Win_fence(0, window);
  }
  expect(MPI_Win_free(&window) == MPI_SUCCESS);
}

void a_dynamic_window_follows_what_is_attached(const World& world) {
  MPI_Win window{};
  MPI_Win_create_dynamic(MPI_INFO_NULL, world.comm, &window);
  for (const std::size_t size : typical_sizes) {
    Buffer memory = pattern(size, seed_of(world.rank, size));
    MPI_Win_attach(window, memory.data(), count_of(memory));
    MPI_Aint place = 0;
    MPI_Get_address(memory.data(), &place);
    MPI_Sendrecv_replace(&place, 1, MPI_AINT, world.previous(), 0, world.next(), 0, world.comm,
                         MPI_STATUS_IGNORE);
    Buffer in(size);
    MPI_Win_lock(MPI_LOCK_SHARED, world.next(), 0, window);
    get(in, world.next(), place, window);
    MPI_Win_unlock(world.next(), window);
    expect_arrived(in, seed_of(world.next(), size));
    MPI_Barrier(world.comm);
    MPI_Win_detach(window, memory.data());
  }
  MPI_Win_free(&window);
}

// The neighbours lie lower, so they move the counter's entry in Open MPI's table. One of them
// shares a page with it.
void a_dynamic_window_is_accessed_while_its_owner_attaches(const World& world) {
  constexpr MPI_Aint page = 4096;
  constexpr long rounds = 300;
  struct alignas(page) Memory {
    std::array<std::array<char, page>, 8> neighbours;
    std::array<long, 2 * page / sizeof(long)> numbers;
  };
  const auto memory = std::make_unique<Memory>();
  long* const counter = &memory->numbers[1];
  MPI_Win window{};
  MPI_Win_create_dynamic(MPI_INFO_NULL, world.comm, &window);
  MPI_Win_attach(window, memory->numbers.data(), sizeof(long));
  MPI_Win_attach(window, counter, page);
  MPI_Aint place = 0;
  MPI_Get_address(counter, &place);
  MPI_Sendrecv_replace(&place, 1, MPI_AINT, world.partner(), 0, world.partner(), 0, world.comm,
                       MPI_STATUS_IGNORE);
  if (world.leads()) {
    MPI_Win_lock(MPI_LOCK_SHARED, world.partner(), 0, window);
    for (long round = 0, one = 1, before = -1; round < rounds; ++round) {
      MPI_Fetch_and_op(&one, &before, MPI_LONG, world.partner(), place, MPI_SUM, window);
      MPI_Win_flush(world.partner(), window);
      expect(before == round);
    }
    MPI_Win_unlock(world.partner(), window);
  }
  MPI_Request all_done{};
  MPI_Ibarrier(world.comm, &all_done);
  for (int is_done = 0; is_done == 0;) {
    for (auto& one : memory->neighbours) MPI_Win_attach(window, one.data(), page);
    MPI_Win_detach(window, memory->numbers.data());
    MPI_Win_attach(window, memory->numbers.data(), sizeof(long));
    for (auto& one : memory->neighbours) MPI_Win_detach(window, one.data());
    MPI_Test(&all_done, &is_done, MPI_STATUS_IGNORE);
  }
  MPI_Win_detach(window, counter);
  MPI_Win_detach(window, memory->numbers.data());
  MPI_Win_free(&window);
}

// Within a host an MPI may map these itself, so their bytes are not counted.
void windows_that_mpi_allocates_work_too(const World& world) {
  using Kind = std::pair<const World*, decltype(&MPI_Win_allocate)>;
  const Host host{world};
  for (const auto& [ranks, allocate] :
       {Kind{&world, MPI_Win_allocate}, Kind{&host, MPI_Win_allocate_shared}}) {
    const Buffer out = pattern(5000, seed_of(ranks->rank, 0));
    std::byte* memory = nullptr;
    MPI_Win window{};
    allocate(count_of(out), 1, MPI_INFO_NULL, ranks->comm, static_cast<void*>(&memory), &window);
    MPI_Win_fence(0, window);
    put(out, ranks->next(), 0, window);
    MPI_Win_fence(0, window);
    expect(holds({memory, out.size()}, seed_of(ranks->previous(), 0)));
    MPI_Win_free(&window);
  }
}

}  // namespace

std::vector<Case> window_cases() {
  return {CASE(fences_enclose_puts_and_gets),
          CASE(post_start_complete_wait),
          CASE(an_exclusive_lock_loses_no_update),
          CASE(a_flush_means_that_the_target_has_the_bytes),
          CASE(requests_complete_strided_puts_and_gets),
          CASE(fetch_and_add_gives_each_number_once),
          CASE(fetch_and_add_takes_doubles),
          CASE(compare_and_swap_has_one_winner),
          CASE(accumulates_from_all_ranks_add_up),
          CASE(accumulates_take_other_operations_than_sums),
          CASE(accumulates_take_a_strided_type_of_padded_pairs),
          CASE(accumulates_need_no_alignment),
          CASE(a_windows_memory_is_freed_before_the_window),
          CASE(a_dynamic_window_takes_many_regions),
          CASE(a_dynamic_window_follows_what_is_attached),
          CASE(a_dynamic_window_is_accessed_while_its_owner_attaches),
          CASE(windows_that_mpi_allocates_work_too)};
}

}  // namespace polyrail::test
