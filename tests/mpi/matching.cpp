// Which message meets which receive: order, wildcards, probes and cancelling.
#include <random>

#include "check.h"

namespace polyrail::test {
namespace {

// Its tag is its place in `sizes`.
struct Burst {
  Burst(const World& world, int to, const std::vector<std::size_t>& sizes) {
    for (const std::size_t size : sizes) {
      const int tag = count_of(buffers);
      start_send(world, buffers.emplace_back(pattern(size, seed_of(world.rank, tag))), to, tag,
                 requests);
    }
  }
  ~Burst() { wait_all(requests); }
  Burst(const Burst&) = delete;
  Burst& operator=(const Burst&) = delete;

  std::vector<Buffer> buffers;
  std::vector<MPI_Request> requests;
};

// The same on every rank.
std::vector<std::size_t> mixed_sizes(int count) {
  std::mt19937 random{1};
  std::vector<std::size_t> sizes(count);
  for (std::size_t& size : sizes) size = random() % (2UL << random() % 18);
  return sizes;
}

void small_messages_never_overtake_large_ones(const World& world) {
  const auto sizes = mixed_sizes(200);
  const Burst burst{world, world.next(), sizes};
  Buffer in(256 * kib);
  for (int tag = 0; tag < count_of(sizes); ++tag) {
    const MPI_Status status = receive(world, in, world.previous(), MPI_ANY_TAG);
    expect(status.MPI_TAG == tag && bytes_in(status) == static_cast<int>(sizes[tag]));
    expect_arrived(std::span{in}.first(sizes[tag]), seed_of(world.previous(), tag));
  }
}

// More bytes than a receiver stores, so the later messages wait at their sender.
void a_flood_of_unexpected_messages_is_taken_backwards(const World& world) {
  const std::vector<std::size_t> sizes(1500, 4000);
  const Burst burst{world, world.next(), sizes};
  Buffer in(sizes[0]);
  for (int tag = count_of(sizes) - 1; tag >= 0; --tag) {
    receive(world, in, world.previous(), tag);
    expect_arrived(in, seed_of(world.previous(), tag));
  }
}

void receives_match_in_the_order_posted(const World& world) {
  std::vector<Buffer> buffers(400, Buffer(100));
  std::vector<MPI_Request> requests;
  for (int tag = 0; tag < count_of(buffers); ++tag) {
    MPI_Irecv(buffers[tag].data(), 100, MPI_BYTE, tag % 2 == 0 ? MPI_ANY_SOURCE : world.previous(),
              tag % 3 == 0 ? tag : MPI_ANY_TAG, world.comm, &requests.emplace_back());
  }
  MPI_Barrier(world.comm);
  const Burst burst{world, world.next(), std::vector<std::size_t>(buffers.size(), 100)};
  wait_all(requests);
  for (int tag = 0; tag < count_of(buffers); ++tag) {
    expect_arrived(buffers[tag], seed_of(world.previous(), tag));
  }
}

void any_source_names_each_sender_and_keeps_its_order(const World& world) {
  const auto sizes = mixed_sizes(50);
  if (world.rank != 0) {
    const Burst burst{world, 0, sizes};
    return;
  }
  std::vector<int> taken(world.size);
  Buffer in(256 * kib);
  for (int left = count_of(sizes) * (world.size - 1); left > 0; --left) {
    const MPI_Status status = receive(world, in, MPI_ANY_SOURCE, MPI_ANY_TAG);
    const int tag = taken.at(status.MPI_SOURCE)++;
    expect(status.MPI_TAG == tag);
    expect_arrived(std::span{in}.first(sizes.at(tag)), seed_of(status.MPI_SOURCE, tag));
  }
}

void a_directed_receive_passes_over_other_senders(const World& world) {
  if (world.rank != 0) {
    const Burst burst{world, 0, {500}};
    return;
  }
  for (int from = 1; from < world.size; ++from) MPI_Probe(from, 0, world.comm, MPI_STATUS_IGNORE);
  for (int from = world.size - 1; from > 0; --from) {
    Buffer in(500);
    receive(world, in, from, 0);
    expect_arrived(in, seed_of(from, 0));
  }
}

void communicators_and_the_largest_tag_stay_apart(const World& world) {
  World other = world;
  MPI_Comm_dup(world.comm, &other.comm);
  int* largest = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest), &found);
  expect(found != 0);

  const Buffer first = pattern(64, 1);
  const Buffer second = pattern(64, 2);
  std::vector<MPI_Request> requests;
  start_send(other, first, world.next(), *largest, requests);
  start_send(world, second, world.next(), *largest, requests);
  Buffer in(64);
  expect(receive(world, in, MPI_ANY_SOURCE, MPI_ANY_TAG).MPI_TAG == *largest);
  expect_arrived(in, 2);
  receive(other, in, world.previous(), *largest);
  expect_arrived(in, 1);
  wait_all(requests);
  MPI_Comm_free(&other.comm);
}

void a_probe_tells_the_size_and_leaves_the_message(const World& world) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world.comm, &found, MPI_STATUS_IGNORE);
  expect(found == 0);
  MPI_Barrier(world.comm);

  const Burst burst{world, world.next(), typical_sizes};
  for (int tag = 0; tag < count_of(typical_sizes); ++tag) {
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, world.comm, &status);
    expect(status.MPI_SOURCE == world.previous() && status.MPI_TAG == tag);
    MPI_Iprobe(world.previous(), tag, world.comm, &found, &status);
    Buffer in(typical_sizes[tag]);
    expect(found != 0 && bytes_in(status) == count_of(in));
    receive(world, in, world.previous(), tag);
    expect_arrived(in, seed_of(world.previous(), tag));
  }
}

void a_matched_probe_takes_its_message_out_of_reach(const World& world) {
  const Burst burst{world, world.next(), typical_sizes};
  std::vector<MPI_Message> messages(typical_sizes.size());
  for (int tag = 0; tag < count_of(messages); ++tag) {
    MPI_Status status;
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world.comm, &messages[tag], &status);
    expect(status.MPI_TAG == tag && bytes_in(status) == static_cast<int>(typical_sizes[tag]));
  }
  int found = 0;
  MPI_Message none{};
  MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, world.comm, &found, &none, MPI_STATUS_IGNORE);
  expect(found == 0);
  for (int tag = count_of(messages) - 1; tag >= 0; --tag) {
    Buffer in(typical_sizes[tag]);
    MPI_Mrecv(in.data(), count_of(in), MPI_BYTE, &messages[tag], MPI_STATUS_IGNORE);
    expect_arrived(in, seed_of(world.previous(), tag));
  }
}

bool cancel(MPI_Request& request) {
  MPI_Cancel(&request);
  MPI_Status status;
  MPI_Wait(&request, &status);
  int cancelled = 0;
  MPI_Test_cancelled(&status, &cancelled);
  return cancelled != 0;
}

void a_cancelled_receive_takes_nothing(const World& world) {
  Buffer spared(64);
  for (const int from : {MPI_ANY_SOURCE, world.previous()}) {
    MPI_Request request{};
    MPI_Irecv(spared.data(), count_of(spared), MPI_BYTE, from, 0, world.comm, &request);
    expect(cancel(request));
  }
  MPI_Barrier(world.comm);
  const Burst burst{world, world.next(), {spared.size()}};
  Buffer in(spared.size());
  receive(world, in, world.previous(), 0);
  expect_arrived(in, seed_of(world.previous(), 0));
  expect(blank(spared));
}

void a_cancel_that_races_its_message_loses_nothing(const World& world) {
  for (const std::size_t size : mixed_sizes(40)) {
    Buffer in(size);
    MPI_Request request{};
    MPI_Irecv(in.data(), count_of(in), MPI_BYTE, world.partner(), 0, world.comm, &request);
    const Burst burst{world, world.partner(), {size}};
    if (cancel(request)) {
      expect(blank(in));
      receive(world, in, world.partner(), 0);
    }
    expect_arrived(in, seed_of(world.partner(), 0));
  }
}

// MPICH keeps a rank's messages to itself apart from ours.
void a_receive_from_any_source_ends_after_a_probe(const World& world) {
  for (int round = 0; round < 50; ++round) {
    const Burst own{world, world.rank, {8}};
    const Burst other{world, world.next(), {8}};
    int sources = 0;
    for (Buffer in(8); sources != world.rank + world.previous() + 2;) {
      MPI_Probe(MPI_ANY_SOURCE, 0, world.comm, MPI_STATUS_IGNORE);
      const int source = receive(world, in, MPI_ANY_SOURCE, 0).MPI_SOURCE;
      expect_arrived(in, seed_of(source, 0));
      sources += source + 1;
    }
    MPI_Barrier(world.comm);
  }
}

}  // namespace

std::vector<Case> matching_cases() {
  return {CASE(small_messages_never_overtake_large_ones),
          CASE(a_flood_of_unexpected_messages_is_taken_backwards),
          CASE(receives_match_in_the_order_posted),
          CASE(any_source_names_each_sender_and_keeps_its_order),
          CASE(a_directed_receive_passes_over_other_senders),
          CASE(communicators_and_the_largest_tag_stay_apart),
          CASE(a_probe_tells_the_size_and_leaves_the_message),
          CASE(a_receive_from_any_source_ends_after_a_probe),
          CASE(a_matched_probe_takes_its_message_out_of_reach),
          CASE(a_cancelled_receive_takes_nothing),
          CASE(a_cancel_that_races_its_message_loses_nothing)};
}

}  // namespace polyrail::test
