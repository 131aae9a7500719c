// Frames the bootstrap's lines. What it reads may come from anyone.
#include "perf/bootstrap.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/printable.h"
#include "fail.h"
#include "perf/sockets.h"

namespace polyrail::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view prefix = "polyrail-perf/1 ";

}  // namespace

bool Bootstrap::write_line(std::string_view kind, std::string_view text) {
  const std::string line = fmt::format("{}{} {}\n", prefix, kind, printable(text));
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) rest.remove_prefix(sent);
  }
  return true;
}

void Bootstrap::send(std::string_view kind, std::string_view text) {
  if (!write_line(kind, text)) throw_departure();
}

void Bootstrap::send_failure(std::string_view reason) {
  write_line("failure", reason);
  shutdown(socket_.get(), SHUT_WR);
}

std::optional<std::string> Bootstrap::try_receive(std::string_view kind) {
  while (input_.find('\n') == std::string::npos && input_.size() < max_line_bytes) {
    std::array<char, 4096> chunk{};
    const ssize_t got = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN) return std::nullopt;
    if (got <= 0) fail("{} went away", other_);
    input_.append(chunk.data(), got);
  }
  const auto end = input_.find('\n');
  if (end == std::string::npos || !input_.starts_with(prefix)) {
    fail("{} is not this version of polyrail perf", other_);
  }
  const std::string line = printable(input_.substr(prefix.size(), end - prefix.size()));
  input_.erase(0, end + 1);

  const auto space = line.find(' ');
  const std::string their_kind = line.substr(0, space);
  std::string text = space == std::string::npos ? "" : line.substr(space + 1);
  if (their_kind == "failure") fail("{} failed: {}", other_, text);
  if (their_kind != kind) fail("{} spoke out of turn", other_);
  return text;
}

std::string Bootstrap::receive(std::string_view kind, std::chrono::seconds patience) {
  const auto deadline = Clock::now() + patience;
  while (true) {
    if (auto text = try_receive(kind)) return std::move(*text);
    if (!await_events(socket_, POLLIN, deadline)) {
      fail("{} did not answer within {} s", other_, patience.count());
    }
  }
}

bool Bootstrap::hung_up(std::chrono::milliseconds patience) {
  if (out_of_reach_ || !await_events(socket_, POLLRDHUP, Clock::now() + patience)) return false;
  // The socket shows its error only once, and looks closed from then on.
  char next = 0;
  out_of_reach_ = recv(socket_.get(), &next, 1, MSG_PEEK | MSG_DONTWAIT) < 0 &&
                  errno != ECONNRESET && errno != EPIPE;
  return !out_of_reach_;
}

void Bootstrap::throw_departure() {
  try_receive("failure");
  fail("{} went away", other_);
}

}  // namespace polyrail::cli
