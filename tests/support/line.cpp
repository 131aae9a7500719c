#include "support/line.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace polyrail::test {

std::pair<Line, Line> Line::make_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  std::pair<Line, Line> lines;
  lines.first.socket_ = Descriptor(ends[0], "socketpair");
  lines.second.socket_ = Descriptor(ends[1], "socketpair");
  return lines;
}

void Line::put_bytes(std::span<const std::byte> bytes) const {
  checked(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
          "writing to the other process");
}

Buffer Line::get_bytes() const {
  if (!readable(socket_.get(), patience)) throw std::runtime_error("the other process is silent");
  Buffer bytes(8 * kib);
  const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
  if (size <= 0) throw std::runtime_error("the other process ended early");
  bytes.resize(size);
  return bytes;
}

void Line::put(std::uint64_t number) const { put_bytes(std::as_bytes(std::span(&number, 1))); }

std::uint64_t Line::get() const {
  const Buffer bytes = get_bytes();
  std::uint64_t number = 0;
  if (bytes.size() != sizeof number) throw std::runtime_error("the processes are out of step");
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

bool Line::ready() const { return readable(socket_.get(), 0ms); }

void Line::meet() const {
  constexpr std::uint64_t here = 0x6d65'6574'6d65'6574;
  put(here);
  if (get() != here) throw std::runtime_error("the processes are out of step");
}

void Line::hang_up() const {
  shutdown(socket_.get(), SHUT_WR);
  for (char unread = 0; readable(socket_.get(), 2 * patience);) {
    if (recv(socket_.get(), &unread, 1, 0) <= 0) return;
  }
  throw std::runtime_error("the other process does not finish");
}

}  // namespace polyrail::test
