// A loopback socket with nothing on top: a busy-polled ping-pong, and a stream.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "mechanisms.h"
#include "perf/sockets.h"
#include "second_process.h"

namespace polyrail::bench {
namespace {

std::pair<Descriptor, Descriptor> connected_pair() {
  const Descriptor listening = cli::listen_on({.host = "127.0.0.1", .port = 0});
  Descriptor first = cli::connect_to({.host = "127.0.0.1", .port = cli::port_of(listening)});
  Descriptor second{accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC)};
  const int on = 1;
  for (const int socket : {first.get(), second.get()}) {
    if (setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
      cli::fail("cannot set up a loopback connection: {}", cli::error_text());
    }
  }
  return {std::move(first), std::move(second)};
}

// A ping-pong spins, to save the wake-ups. A stream blocks, which measures about twice as fast.
constexpr int spinning = MSG_DONTWAIT;
constexpr int blocking = 0;

void send_all(const Descriptor& socket, std::span<const char> bytes, int mode) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket.get(), bytes.data(), bytes.size(), mode | MSG_NOSIGNAL);
    if (sent > 0) bytes = bytes.subspan(sent);
    if (sent < 0 && errno != EAGAIN) cli::fail("cannot send: {}", cli::error_text());
  }
}

void receive_all(const Descriptor& socket, std::span<char> bytes, int mode) {
  while (!bytes.empty()) {
    const ssize_t got = recv(socket.get(), bytes.data(), bytes.size(), mode);
    if (got > 0) bytes = bytes.subspan(got);
    if (got == 0 || (got < 0 && errno != EAGAIN)) cli::fail("the connection broke");
  }
}

// A stream's message that starts with this is the last, and is answered with one byte.
constexpr char last_mark = '!';

}  // namespace

Count tcp_ping_pong(const Job& job) {
  const auto sockets = connected_pair();
  const cli::SecondProcess echo{[&](Descriptor /*socket*/) -> int {
    cli::pin(job.second_cpus);
    std::vector<char> buffer(job.size, 'x');
    while (true) {
      receive_all(sockets.second, buffer, spinning);
      send_all(sockets.second, buffer, spinning);
    }
  }};
  cli::pin(job.first_cpus);
  std::vector<char> buffer(job.size, 'x');
  return time_round_trips(job, [&] {
    send_all(sockets.first, buffer, spinning);
    receive_all(sockets.first, buffer, spinning);
  });
}

Count tcp_stream(const Job& job) {
  const auto sockets = connected_pair();
  const cli::SecondProcess sink{[&](Descriptor /*socket*/) -> int {
    cli::pin(job.second_cpus);
    std::vector<char> buffer(job.size, 'x');
    while (true) {
      receive_all(sockets.second, buffer, blocking);
      if (buffer.front() == last_mark) send_all(sockets.second, {&last_mark, 1}, blocking);
    }
  }};
  cli::pin(job.first_cpus);
  std::vector<char> buffer(job.size, 'x');
  const auto stream_for = [&](std::chrono::nanoseconds time) {
    cli::Stopwatch stopwatch{job.size};
    buffer.front() = 'x';
    const Count count = repeat(job.size, time, [&] { send_all(sockets.first, buffer, blocking); });
    buffer.front() = last_mark;
    send_all(sockets.first, buffer, blocking);
    std::array<char, 1> answer{};
    receive_all(sockets.first, answer, blocking);
    return Count{.messages = count.messages + 1, .elapsed = stopwatch.read()};
  };
  stream_for(job.warm_up());
  return stream_for(job.time);
}

}  // namespace polyrail::bench
