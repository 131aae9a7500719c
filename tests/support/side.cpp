#include "support/side.h"

#include <gtest/gtest.h>

namespace polyrail {

void PrintTo(Status status, std::ostream* out) { *out << to_string(status); }

void PrintTo(Peer peer, std::ostream* out) {
  *out << "peer " << peer.index << " of generation " << peer.generation;
}

}  // namespace polyrail

namespace polyrail::test {

Side::Side(const Config& config, Line& to_peer, const EndpointOptions& options)
    : Side(std::make_shared<Endpoint>(Context(config), options), to_peer) {}

Side::Side(std::shared_ptr<Endpoint> open, Line& to_peer)
    : owner_(std::move(open)),
      endpoint(*owner_),
      line(to_peer),
      peer_address(swap_addresses(endpoint, line)),
      peer(endpoint.add_peer(peer_address)) {}

// These two go by the clock and not by the status: a wait that missed its wake-up may still find
// the completion when its time is up.
Completion Side::finish(Request request) {
  const Deadline deadline("a request");
  const Completion completion = endpoint.wait(request, patience);
  deadline.check();
  return completion;
}

Completion Side::next() {
  const Deadline deadline("a completion");
  Completion completion;
  const Batch batch = endpoint.wait({&completion, 1}, patience);
  deadline.check();
  if (batch.empty()) throw Error(batch.status, to_string(batch.status));
  return completion;
}

bool Side::pending(Request request, std::chrono::nanoseconds time) {
  const Status status = endpoint.wait(request, time).status;
  if (status != Status::timed_out) std::printf("the request ended as %s\n", to_string(status));
  return status == Status::timed_out;
}

bool Side::idle() {
  Completion completion;
  return endpoint.wait({&completion, 1}, a_while).empty();
}

Message Side::arrival(Tag tag, const PeekOptions& options) {
  Message message;
  await("a message", [&] {
    message = endpoint.peek(peer, tag, options);
    return message.status != Status::not_found;
  });
  return message;
}

Status Side::failure() {
  Status status = Status::ok;
  await("the peer to fail", [&] {
    status = endpoint.peer_info(peer).status;
    return status != Status::ok;
  });
  return status;
}

void Side::send(std::uint64_t tag, std::size_t size, const SendOptions& options) {
  const Buffer buffer = pattern(size, tag);
  SCOPED_TRACE(testing::Message() << "sending " << size << " bytes with tag " << tag);
  const Completion sent = finish(endpoint.send(peer, tag, buffer, options));
  ASSERT_EQ(sent.status, Status::ok);
  EXPECT_EQ(sent.bytes, size);
}

void Side::receive(std::uint64_t tag, std::size_t size) {
  Buffer buffer(size);
  SCOPED_TRACE(testing::Message() << "receiving " << size << " bytes with tag " << tag);
  const Completion received = finish(endpoint.receive(peer, tag, buffer));
  ASSERT_EQ(received.status, Status::ok);
  EXPECT_EQ(received.bytes, size);
  EXPECT_TRUE(holds(buffer, tag));
}

void Side::receive_all(std::uint64_t tag, std::size_t size, std::size_t count) {
  while (count != 0) {
    std::vector<Buffer> buffers(std::min<std::size_t>(count, 500), Buffer(size));
    count -= buffers.size();
    std::vector<Request> requests;
    for (Buffer& buffer : buffers) requests.push_back(endpoint.receive(peer, tag, buffer));
    std::size_t whole = 0;
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (outcome(requests[i]) == Status::ok && holds(buffers[i], tag)) ++whole;
    }
    ASSERT_EQ(whole, requests.size()) << "messages with tag " << tag;
  }
}

void Side::greet() {
  constexpr std::uint64_t greeting = 0x67'7265'6574;
  send(greeting, 0);
  receive(greeting, 0);
  meet();
}

void Side::meet_the_service_thread() const {
  if (thread_sanitized) std::ignore = endpoint.traffic();
}

RailTraffic Side::traffic(std::string_view rail) const {
  for (RailTraffic& each : endpoint.traffic()) {
    if (each.name == rail) return each;
  }
  return {};
}

std::uint64_t Side::links() const {
  std::uint64_t count = 0;
  for (const RailTraffic& rail : endpoint.traffic()) count += rail.links;
  return count;
}

Child spawn(const Config& config, const Script& script) {
  return Child([&](Line& line) {
    Side side(config, line);
    script(side);
    line.hang_up();
  });
}

void converse(const Config& config, const Script& first, const Script& second) {
  Child child = spawn(config, [&](Side& side) {
    side.meet();
    second(side);
  });
  Side side(config, child.line());
  side.other = &child;
  side.meet();
  first(side);
  side.line.hang_up();
}

Address swap_addresses(const Endpoint& endpoint, const Line& line) {
  line.put_bytes(endpoint.address().bytes());
  return Address::from_bytes(line.get_bytes());
}

Status thrown_by(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.status();
  }
  return Status::ok;
}

}  // namespace polyrail::test
