// Two datagram endpoints that have added each other, on whichever rails the program has.
#pragma once

#include <gmock/gmock.h>
#include <polyrail/datagram.h>

#include <functional>
#include <string>
#include <vector>

#include "support/side.h"

namespace polyrail::test {

using WithRails = std::function<void(const std::string& near, const std::string& far)>;

struct Medium {
  std::string name;
  // Sets its devices up, calls its argument with POLYRAIL_RAILS for each of two ends, and checks
  // what is left.
  std::function<void(const WithRails&)> run;
};

// Each test program defines it.
std::vector<Medium> media();

inline void PrintTo(const Medium& medium, std::ostream* out) { *out << medium.name; }

struct End {
  explicit End(const Config& config, const DatagramOptions& options = {})
      : context(config), endpoint(context, options) {}

  // The seed's pattern, to the peer.
  void send(std::size_t size, std::uint64_t seed) {
    const Buffer payload = pattern(size, seed);
    Status status = Status::busy;
    await("room to send", [&] { return (status = endpoint.send(peer, payload)) != Status::busy; });
    EXPECT_EQ(status, Status::ok);
  }

  // Expects that pattern next, and gives its sender.
  Peer receive(std::size_t size, std::uint64_t seed) {
    Buffer buffer(endpoint.max_payload() + 1);
    const Datagram datagram = endpoint.receive(buffer, patience);
    EXPECT_EQ(datagram.status, Status::ok);
    EXPECT_EQ(datagram.bytes, size);
    EXPECT_EQ(datagram.message_bytes, size);
    EXPECT_TRUE(holds(std::span(buffer).first(size), seed));
    EXPECT_TRUE(blank(std::span(buffer).subspan(size)));
    return datagram.peer;
  }

  bool idle() { return endpoint.receive({}, a_while).status == Status::timed_out; }

  Context context;
  DatagramEndpoint endpoint;
  Peer peer;
};

inline void introduce(End& one, End& other) {
  one.peer = one.endpoint.add_peer(other.endpoint.address());
  other.peer = other.endpoint.add_peer(one.endpoint.address());
}

inline void talk(End& one, End& other) {
  const std::size_t size = one.endpoint.max_payload(one.peer);
  one.send(size, 1);
  EXPECT_EQ(other.receive(size, 1), other.peer);
  other.send(size, 2);
  EXPECT_EQ(one.receive(size, 2), one.peer);
}

inline void expect_error(Status status, const std::string& words,
                         const std::function<void()>& call) {
  EXPECT_THAT(call, testing::Throws<Error>(testing::AllOf(
                        testing::Property(&Error::status, status),
                        testing::Property(&Error::what, testing::HasSubstr(words)))));
}

}  // namespace polyrail::test
