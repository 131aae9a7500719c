// --verify against a peer that gets one byte wrong. The test plays that peer, over loopback.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <polyrail/polyrail.h>

#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "command.h"
#include "perf/bootstrap.h"
#include "perf/listener.h"
#include "perf/pages.h"
#include "perf/pattern.h"
#include "perf/sockets.h"

namespace polyrail::cli {
namespace {

using testing::HasSubstr;

constexpr std::chrono::seconds patience{60};
constexpr Tag key_tag{UINT64_MAX};
// Two of the signals, and the data that says "one transfer has landed, and is the last".
constexpr Tag ready_tag{1};
constexpr Tag landed_tag{4};
constexpr SendOptions one_landed{.data = 3, .has_data = true};

void expect_failure(Command& command, Bootstrap& bootstrap, const std::string& complaint) {
  EXPECT_THAT([&] { bootstrap.receive("", patience); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr(complaint)));
  const Outcome outcome = command.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr(complaint));
}

struct FakeClient {
  explicit FakeClient(const std::string& plan) {
    bootstrap.send("request", plan + ' ' + endpoint.address().text());
    bootstrap.receive("accepted", patience);
    peer = endpoint.add_peer(Address::from_text(bootstrap.receive("address", patience)));
  }

  Command listener{"perf --listen 127.0.0.1:0", with_cuda_model()};
  Endpoint endpoint{Context{{.rails = "tcp:lo"}}};
  Bootstrap bootstrap{connect_to_listener(listener), "the listener"};
  Peer peer;
};

TEST(CliVerify, AWrongByteInAMessageFailsTheRunAndTheClientHearsWhy) {
  for (const std::string test : {"latency", "bandwidth", "latency+cuda", "bandwidth+cuda"}) {
    SCOPED_TRACE(test);
    FakeClient client{test + ",verify,4,100"};
    std::array<std::byte, 100> message{};
    Pattern{0, 0}.fill(message);
    message[42] ^= std::byte{1};
    ASSERT_EQ(client.endpoint.inject(client.peer, 0, message), Status::ok);
    expect_failure(client.listener, client.bootstrap, "message 0 is wrong at byte 42");
  }
}

TEST(CliVerify, TheTargetFindsAWrongByteInAWriteAPageOrAFinalSum) {
  struct Case {
    std::string test;
    std::size_t pages;
    std::uint64_t transfer;  // whose contents the target expects
    int message;             // that holds the last page
  };
  for (const Case& wrong : {Case{"write", 1, 0, 0}, Case{"pages+pages=5", 5, 0, 4},
                            Case{"atomic", 1, 1, 1}, Case{"write+cuda", 1, 0, 0}}) {
    SCOPED_TRACE(wrong.test);
    const Pages pages{{.size = 100, .pages = wrong.pages}, Role::server};
    std::vector<std::byte> contents(100 * wrong.pages);
    pages.fill(contents, wrong.transfer);
    contents[(100 * pages.list().back()) + 99] ^= std::byte{1};

    std::array<std::byte, 4096> key{};
    FakeClient client{wrong.test + ",verify,4,100"};
    Endpoint& endpoint = client.endpoint;
    const Completion got = endpoint.wait(endpoint.receive(client.peer, key_tag, key), patience);
    const Remote remote = endpoint.import(client.peer, ConstBytes{key}.first(got.bytes));
    ASSERT_EQ(endpoint.wait(endpoint.receive(client.peer, ready_tag, {}), patience).status,
              Status::ok);
    ASSERT_EQ(endpoint.wait(endpoint.write(contents, remote, 0), patience).status, Status::ok);
    ASSERT_EQ(endpoint.inject(client.peer, landed_tag, {}, one_landed), Status::ok);
    expect_failure(client.listener, client.bootstrap,
                   "message " + std::to_string(wrong.message) + " is wrong at byte 99");
  }
}

TEST(CliVerify, TheInitiatorFindsAWrongByteInAReadOrAFetchedValue) {
  const Descriptor listening = listen_on({.host = "127.0.0.1", .port = 0});
  const Context context{{.rails = "tcp:lo"}};
  for (const std::string test : {"read", "atomic"}) {
    SCOPED_TRACE(test);
    Command command{"perf " + test + " --size 8 --iterations 1 --verify --connect " +
                    place_of(listening)};
    alignas(8) std::array<std::byte, 8> value{};
    Pattern{0, 0}.fill(value);
    value[7] ^= std::byte{1};
    const Region region = context.expose(value, Access::all);
    const std::vector<std::byte> key = region.key();
    Endpoint endpoint{context};

    ASSERT_TRUE(await_events(listening, POLLIN, std::chrono::steady_clock::now() + patience));
    Client client = await_client(listening);
    client.bootstrap.send("accepted");
    client.bootstrap.send("address", endpoint.address().text());
    const Peer peer = endpoint.add_peer(client.request.address);
    ASSERT_EQ(endpoint.wait(endpoint.send(peer, key_tag, key), patience).status, Status::ok);
    ASSERT_EQ(endpoint.inject(peer, ready_tag, {}), Status::ok);
    expect_failure(command, client.bootstrap, "message 0 is wrong at byte 7");
  }
}

}  // namespace
}  // namespace polyrail::cli
