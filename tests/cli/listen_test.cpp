// --listen and --connect, on loopback.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <polyrail/polyrail.h>
#include <sys/socket.h>

#include <chrono>
#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "command.h"
#include "perf/bootstrap.h"
#include "perf/sockets.h"

namespace polyrail::cli {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::chrono::seconds patience{60};
const std::string short_run =
    "perf bandwidth --size 4K --iterations 10 --verify --json --rails tcp:lo --connect ";

void expect_served(const Outcome& client, Command& listener) {
  EXPECT_EQ(client.status, 0) << client.err;
  EXPECT_THAT(client.out, AllOf(HasSubstr(R"("test":"bandwidth")"), HasSubstr(R"("verified":true)"),
                                HasSubstr(R"({"name":"tcp:lo","bytes":40960,"state":"up"})")));
  const Outcome served = listener.finish();
  EXPECT_EQ(served.status, 0) << served.err;
  EXPECT_EQ(served.out, "");
}

// A loopback port that is ours, and refuses connections until someone listens on it.
Descriptor reserve_port() {
  Descriptor socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int on = 1;
  EXPECT_EQ(setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  EXPECT_EQ(bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  return socket;
}

TEST(CliListen, ServesOneRunOverIpv4) {
  Command listener{"perf --listen 127.0.0.1:0"};
  expect_served(run(short_run + place_of(listener)), listener);
}

TEST(CliListen, ServesOneRunOverIpv6) {
  try {
    listen_on({.host = "::1", .port = 0});
  } catch (const std::runtime_error& error) {
    GTEST_SKIP() << error.what();
  }
  Command listener{"perf --listen [::1]:0"};
  expect_served(run(short_run + place_of(listener)), listener);
}

TEST(CliListen, TakesAHostNameAndTheClientsTest) {
  Command listener{"perf latency --size 8 --json --listen localhost:0"};
  expect_served(run(short_run + place_of(listener)), listener);
}

TEST(CliListen, TheClientMayStartFirst) {
  const Descriptor port = reserve_port();
  Command client{short_run + place_of(port)};
  std::this_thread::sleep_for(std::chrono::milliseconds{300});
  Command listener{"perf --listen " + place_of(port)};
  expect_served(client.finish(), listener);
}

TEST(CliListen, TheClientGivesUpIfNobodyListens) {
  const Descriptor port = reserve_port();
  const Outcome outcome = run(short_run + place_of(port));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot connect to " + place_of(port)));
}

TEST(CliListen, ABusyPortIsAnError) {
  const Descriptor taken = listen_on({.host = "127.0.0.1", .port = 0});
  const Outcome outcome = run("perf --listen " + place_of(taken));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot listen on " + place_of(taken)));
}

TEST(CliListen, StrayAndSilentConnectionsAreIgnored) {
  Command listener{"perf --listen 127.0.0.1:0"};
  std::vector<Descriptor> silent;
  for (int i = 0; i < 100; ++i) silent.push_back(connect_to_listener(listener));
  connect_to_listener(listener);  // and hang up
  for (const std::string& noise :
       {std::string{"GET / HTTP/1.1\r\n\r\n"}, std::string(Bootstrap::max_line_bytes, 'x')}) {
    Bootstrap stray{connect_to_listener(listener), "the listener"};
    ASSERT_GT(send(stray.socket().get(), noise.data(), noise.size(), MSG_NOSIGNAL), 0);
    EXPECT_TRUE(stray.hung_up(patience));
  }
  expect_served(run(short_run + place_of(listener)), listener);
}

TEST(CliListen, ARequestOutOfBoundsIsRefusedAndTheNextIsServed) {
  Command listener{"perf --listen 127.0.0.1:0"};
  const Endpoint endpoint{Context{{.rails = "tcp:lo"}}};
  const std::string address = endpoint.address().text();
  for (const std::string& request :
       {"bandwidth,plain,0,8 " + address, "bandwidth,plain,64,99999999999999999 " + address,
        "bandwidth,plain,64,8 " + address.substr(0, 20), std::string{"bandwidth,plain,64,8"}}) {
    Bootstrap bootstrap{connect_to_listener(listener), "the listener"};
    bootstrap.send("request", request);
    EXPECT_THAT([&] { bootstrap.receive("accepted", patience); },
                ThrowsMessage<std::runtime_error>(HasSubstr("the listener failed")));
  }
  expect_served(run(short_run + place_of(listener)), listener);
}

TEST(CliListen, TheClientChoosesTheMemoryAndTheTargetsState) {
  Command listener{"perf --listen 127.0.0.1:0"};
  const Outcome client =
      run("perf pages --size 4K --iterations 3 --memory shared --target idle --verify --connect " +
          place_of(listener));
  EXPECT_EQ(client.status, 0) << client.err;
  EXPECT_THAT(client.out, testing::ContainsRegex("4 KiB [^\n]*page/s [^\n]* mapped +shm\n$"));
  EXPECT_EQ(listener.finish().status, 0);
}

TEST(CliListen, NoRailInCommonFailsBothSides) {
  const Launch impatient{.environment = {"POLYRAIL_PEER_TIMEOUT=1s"}};
  Command listener{"perf --rails shm --listen 127.0.0.1:0", impatient};
  const Outcome client = run(short_run + place_of(listener), impatient);
  EXPECT_EQ(client.status, 1);
  EXPECT_THAT(client.err, HasSubstr("peer_unreachable"));
  EXPECT_EQ(listener.finish().status, 1);
}

TEST(CliListen, AConnectionThatTimesOutIsNoHangUp) {
  const Descriptor listening = listen_on({.host = "127.0.0.1", .port = 0});
  Bootstrap bootstrap{connect_to(HostPort::parse("", place_of(listening))), "the listener"};
  // Nobody reads, so the window closes. With this option, that ends as a cut link would.
  const int socket = bootstrap.socket().get();
  const unsigned milliseconds = 1;
  ASSERT_EQ(setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds),
            0);
  const std::string filler(std::size_t{1} << 20U, 'x');
  while (send(socket, filler.data(), filler.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0) {
  }
  ASSERT_TRUE(
      await_events(bootstrap.socket(), POLLRDHUP, std::chrono::steady_clock::now() + patience));
  EXPECT_FALSE(bootstrap.hung_up());
  EXPECT_FALSE(bootstrap.hung_up());
}

TEST(CliListen, TheDeathOfEitherSideFailsTheOther) {
  for (const bool kill_client : {true, false}) {
    Command listener{"perf --listen 127.0.0.1:0"};
    Command client{"perf bandwidth --rails tcp:lo --connect " + place_of(listener) + endless_run()};
    ASSERT_THAT(client.await_out_line(), HasSubstr("bandwidth"));
    ASSERT_EQ(kill((kill_client ? client : listener).pid(), SIGKILL), 0);
    const Outcome survivor = (kill_client ? listener : client).finish();
    EXPECT_EQ(survivor.status, 1);
    EXPECT_THAT(survivor.err, HasSubstr(kill_client ? "the client" : "the listener"));
  }
}

}  // namespace
}  // namespace polyrail::cli
