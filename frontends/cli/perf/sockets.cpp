// Resolves names, listens and connects.
#include "perf/sockets.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <thread>

#include "fail.h"
#include "text.h"

namespace polyrail::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds connect_patience{5};
// One attempt is shorter, so that an address that swallows packets leaves time for the name's other
// addresses.
constexpr std::chrono::seconds attempt_patience{2};
constexpr std::chrono::milliseconds retry_pause{20};

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList resolve(const HostPort& place) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(place.host.c_str(), std::to_string(place.port).c_str(), &hints, &list);
  if (error != 0) fail("cannot resolve '{}': {}", place.host, gai_strerror(error));
  return {list, freeaddrinfo};
}

Descriptor socket_for(const addrinfo& address) {
  return Descriptor{socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
}

// Gives zero, or the error number.
int try_connect(const Descriptor& socket, const addrinfo& address) {
  if (connect(socket.get(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!await_events(socket, POLLOUT, Clock::now() + attempt_patience)) return ETIMEDOUT;
  int error = 0;
  socklen_t length = sizeof error;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

}  // namespace

HostPort HostPort::parse(std::string_view option, std::string_view text) {
  const auto colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto port = parse_count(colon == std::string_view::npos ? "" : text.substr(colon + 1));
  if (host.empty() || host.find_first_of(bracketed ? "[]" : "[]:") != std::string_view::npos ||
      !port || *port > UINT16_MAX) {
    fail("{}: '{}' is not HOST:PORT, such as localhost:7400 or [::1]:7400", option, text);
  }
  return {.host = std::string{host}, .port = static_cast<std::uint16_t>(*port)};
}

std::string HostPort::text() const {
  if (host.find(':') == std::string::npos) return fmt::format("{}:{}", host, port);
  return fmt::format("[{}]:{}", host, port);
}

Descriptor listen_on(const HostPort& place) {
  const AddressList list = resolve(place);
  int error = 0;
  for (const addrinfo* address = list.get(); address != nullptr; address = address->ai_next) {
    Descriptor socket = socket_for(*address);
    const int on = 1;
    if (socket && setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(socket.get(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    error = errno;
  }
  fail("cannot listen on {}: {}", place.text(), error_text(error));
}

std::uint16_t port_of(const Descriptor& socket) {
  // The address is large enough for both families, which keep the port at the same offset.
  sockaddr_in6 address{};
  socklen_t length = sizeof address;
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    fail("cannot read a socket's port: {}", error_text());
  }
  return ntohs(address.sin6_port);
}

Descriptor connect_to(const HostPort& place) {
  const AddressList list = resolve(place);
  const auto deadline = Clock::now() + connect_patience;
  int error = 0;
  while (Clock::now() < deadline) {
    for (const addrinfo* address = list.get(); address != nullptr; address = address->ai_next) {
      Descriptor socket = socket_for(*address);
      error = socket ? try_connect(socket, *address) : errno;
      if (error == 0 && fcntl(socket.get(), F_SETFL, 0) == 0) return socket;
    }
    std::this_thread::sleep_for(retry_pause);
  }
  fail("cannot connect to {}: {}; is 'polyrail perf --listen' running there?", place.text(),
       error_text(error));
}

bool await_events(const Descriptor& socket, short events, Clock::time_point deadline) {
  pollfd entry{.fd = socket.get(), .events = events, .revents = 0};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    const int ready = poll(&entry, 1, static_cast<int>(std::clamp<std::int64_t>(left, 0, INT_MAX)));
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) fail("cannot poll a socket: {}", error_text());
  }
}

}  // namespace polyrail::cli
