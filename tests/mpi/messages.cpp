// Point-to-point: every mode, size and shape of message.
#include <algorithm>
#include <array>
#include <numeric>

#include "check.h"

namespace polyrail::test {
namespace {

// Either side of each power of two, where a protocol may change.
std::vector<std::size_t> all_sizes() {
  std::vector<std::size_t> sizes{0};
  for (std::size_t size = 2; size <= mib; size *= 2) {
    sizes.insert(sizes.end(), {size - 1, size, size + 1});
  }
  sizes.push_back(9 * mib + 5);
  return sizes;
}

void every_size_goes_round_the_ring(const World& world) {
  for (const std::size_t size : all_sizes()) {
    const Buffer out = pattern(size, seed_of(world.rank, size));
    Buffer in(size + 16);
    MPI_Status status;
    MPI_Sendrecv(out.data(), count_of(out), MPI_BYTE, world.next(), 7, in.data(), count_of(in),
                 MPI_BYTE, world.previous(), 7, world.comm, &status);
    expect(bytes_in(status) == count_of(out));
    expect(status.MPI_SOURCE == world.previous() && status.MPI_TAG == 7);
    expect_arrived(std::span{in}.first(size), seed_of(world.previous(), size));
    expect(blank(std::span{in}.subspan(size)));
  }
}

// `send` ends with the buffer free for reuse. The receive is posted first, as ready mode demands.
void exchange_by(const World& world, const auto& send) {
  for (const std::size_t size : {0UL, 8UL, 256UL, 257UL, 3000UL, 70'000UL, 2 * mib}) {
    Buffer out = pattern(size, seed_of(world.rank, size));
    Buffer in(size);
    std::vector<MPI_Request> requests(1);
    MPI_Irecv(in.data(), count_of(in), MPI_BYTE, world.partner(), 0, world.comm, requests.data());
    MPI_Barrier(world.comm);
    send(out.data(), count_of(out), MPI_BYTE, world.partner(), 0, world.comm);
    std::ranges::fill(out, std::byte{0xee});
    wait_all(requests);
    expect_arrived(in, seed_of(world.partner(), size));
  }
}

void every_mode_frees_its_buffer_and_delivers(const World& world) {
  Buffer attached(16 * mib);
  MPI_Buffer_attach(attached.data(), count_of(attached));
  for (const auto send : {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend}) exchange_by(world, send);
  for (const auto start : {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend}) {
    exchange_by(world, [start](auto... arguments) {
      MPI_Request request{};
      start(arguments..., &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
  }
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(&detached, &size);
}

void a_synchronous_send_waits_for_its_receive(const World& world) {
  for (const std::size_t size : typical_sizes) {
    Buffer buffer = world.leads() ? pattern(size, size) : Buffer(size);
    MPI_Request request{};
    if (world.leads()) {
      MPI_Issend(buffer.data(), count_of(buffer), MPI_BYTE, world.partner(), 0, world.comm,
                 &request);
    } else {
      MPI_Probe(world.partner(), 0, world.comm, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(world.comm);
    int done = 0;
    if (world.leads()) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    expect(done == 0);
    MPI_Barrier(world.comm);
    if (world.leads()) {
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
      receive(world, buffer, world.partner(), 0);
      expect_arrived(buffer, size);
    }
  }
}

void persistent_requests_start_again(const World& world) {
  for (const std::size_t size : typical_sizes) {
    Buffer out(size);
    Buffer in(size);
    std::array<MPI_Request, 2> requests{};
    MPI_Send_init(out.data(), count_of(out), MPI_BYTE, world.next(), 0, world.comm, &requests[0]);
    MPI_Recv_init(in.data(), count_of(in), MPI_BYTE, world.previous(), 0, world.comm, &requests[1]);
    for (int round = 0; round < 5; ++round) {
      fill(out, seed_of(world.rank, round));
      MPI_Startall(2, requests.data());
      MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
      expect_arrived(in, seed_of(world.previous(), round));
    }
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
}

void a_rank_sends_to_itself(const World& world) {
  for (const std::size_t size : typical_sizes) {
    const Buffer out = pattern(size, size);
    Buffer in(size);
    std::vector<MPI_Request> requests;
    start_send(world, out, world.rank, 0, requests);
    expect(receive(world, in, MPI_ANY_SOURCE, 0).MPI_SOURCE == world.rank);
    wait_all(requests);
    expect(in == out);
  }
}

void datatypes_gather_and_scatter(const World& world) {
  for (const int count : {3, 500, 100'000}) {
    const auto every = [count](int stride) {
      MPI_Datatype type{};
      MPI_Type_vector(count, 1, stride, MPI_INT, &type);
      MPI_Type_commit(&type);
      return type;
    };
    MPI_Datatype second = every(2);
    MPI_Datatype third = every(3);
    std::vector<int> out(2UL * count);
    std::iota(out.begin(), out.end(), world.rank);
    std::vector<int> in(3UL * count, -1);
    MPI_Sendrecv(out.data(), 1, second, world.next(), 0, in.data(), 1, third, world.previous(), 0,
                 world.comm, MPI_STATUS_IGNORE);
    for (int index = 0; index < count_of(in); ++index) {
      expect(in[index] == (index % 3 == 0 ? world.previous() + index / 3 * 2 : -1));
    }
    MPI_Type_free(&second);
    MPI_Type_free(&third);
  }
}

void a_long_message_is_truncated_and_the_next_is_whole(const World& world) {
  MPI_Comm_set_errhandler(world.comm, MPI_ERRORS_RETURN);
  for (const std::size_t size : typical_sizes) {
    const Buffer out = pattern(size, size);
    std::vector<MPI_Request> requests;
    start_send(world, out, world.partner(), 0, requests);
    start_send(world, out, world.partner(), 0, requests);

    Buffer in(size);
    const int error = MPI_Recv(in.data(), count_of(in) / 2, MPI_BYTE, world.partner(), 0,
                               world.comm, MPI_STATUS_IGNORE);
    int kind = 0;
    MPI_Error_class(error, &kind);
    expect(kind == MPI_ERR_TRUNCATE);
    expect(blank(std::span{in}.subspan(size / 2)));

    expect(bytes_in(receive(world, in, world.partner(), 0)) == count_of(out));
    expect_arrived(in, size);
    expect(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE) == MPI_SUCCESS);
  }
}

void a_freed_request_still_delivers(const World& world) {
  const Buffer out = pattern(100'000, seed_of(world.rank, 0));
  std::vector<MPI_Request> requests;
  start_send(world, out, world.next(), 0, requests);
  MPI_Request_free(requests.data());
  Buffer in(out.size());
  receive(world, in, world.previous(), 0);
  expect_arrived(in, seed_of(world.previous(), 0));
  MPI_Barrier(world.comm);
}

}  // namespace

std::vector<Case> message_cases() {
  return {CASE(every_size_goes_round_the_ring),
          CASE(every_mode_frees_its_buffer_and_delivers),
          CASE(a_synchronous_send_waits_for_its_receive),
          CASE(persistent_requests_start_again),
          CASE(a_rank_sends_to_itself),
          CASE(datatypes_gather_and_scatter),
          CASE(a_long_message_is_truncated_and_the_next_is_whole),
          CASE(a_freed_request_still_delivers)};
}

}  // namespace polyrail::test
