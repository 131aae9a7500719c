// Reads from every connection at once, until one has made a valid request.
#include "perf/listener.h"

#include <poll.h>
#include <sys/socket.h>

#include <exception>
#include <iostream>
#include <list>
#include <utility>
#include <vector>

#include "fail.h"

namespace polyrail::cli {
namespace {

// A client speaks as soon as it has connected, so the oldest connection is the one to drop.
constexpr std::size_t max_pending = 64;

void await_input(const Descriptor& listening, const std::list<Bootstrap>& pending) {
  std::vector<pollfd> entries{{.fd = listening.get(), .events = POLLIN, .revents = 0}};
  for (const Bootstrap& connection : pending) {
    entries.push_back({.fd = connection.socket().get(), .events = POLLIN, .revents = 0});
  }
  if (poll(entries.data(), entries.size(), -1) < 0 && errno != EINTR) {
    fail("cannot wait for a client: {}", error_text());
  }
}

void accept_one(const Descriptor& listening, std::list<Bootstrap>& pending) {
  Descriptor socket{accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC)};
  if (socket) {
    if (pending.size() == max_pending) pending.pop_front();
    pending.emplace_back(std::move(socket), "the client");
  } else if (errno == EMFILE || errno == ENFILE) {
    if (pending.empty()) fail("cannot accept a client: {}", error_text());
    pending.pop_front();
  }
}

}  // namespace

std::string RunRequest::encode() const { return plan.encode() + ' ' + address.text(); }

RunRequest RunRequest::decode(std::string_view text) {
  const auto space = text.find(' ');
  if (space == std::string_view::npos) fail("malformed request");
  return {.plan = Plan::decode(text.substr(0, space)),
          .address = Address::from_text(text.substr(space + 1))};
}

Client await_client(const Descriptor& listening) {
  std::list<Bootstrap> pending;
  while (true) {
    await_input(listening, pending);
    accept_one(listening, pending);
    for (auto connection = pending.begin(); connection != pending.end();) {
      try {
        if (const auto text = connection->try_receive("request")) {
          RunRequest request = RunRequest::decode(*text);
          return {.bootstrap = std::move(*connection), .request = std::move(request)};
        }
        ++connection;
      } catch (const std::exception& error) {
        std::cerr << "polyrail: ignored a connection: " << error.what() << '\n';
        connection->send_failure(error.what());
        connection = pending.erase(connection);
      }
    }
  }
}

}  // namespace polyrail::cli
