#include "rail/tcp/outbox.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/scattered.h"
#include "os/address_space.h"

namespace polyrail::rail::tcp {
namespace {

// The kernel copies part by part, and waits for memory at each. For many short ones it is quicker
// to copy twice: first here, where later parts are fetched meanwhile.
constexpr std::size_t least_gathered_parts = 32;
constexpr std::size_t longest_gathered_part = 1024;  // on average; from 2 KiB there is no gain

}  // namespace

void Outbox::add_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                       std::uint64_t owner) {
  const std::size_t length = total_bytes(parts);
  const std::size_t before = bytes_.size() + chunk_head_bytes;
  const std::size_t padding =
      length >= least_padded ? round_up(before, payload_alignment) - before : 0;
  std::byte* const head = bytes_.room(chunk_head_bytes + padding);
  if (parts.size() >= least_gathered_parts && length <= parts.size() * longest_gathered_part) {
    const Bytes whole{gathered_.room(length), length};
    gather_chunk(whole.data(), parts, CacheHint::warm);
    payload_.reset().push_back(whole);
  } else {
    payload_.reset().assign(parts.begin(), parts.end());
  }
  const auto prefix = static_cast<Prefix>(chunk_bit | (padding << padding_shift) | length);
  std::fill_n(store(store(head, prefix), chunk), padding, std::byte{});
  bytes_.grow(chunk_head_bytes + padding);
  payload_at_ = bytes_.size();
  owner_ = owner;
}

bool Outbox::can_withdraw(std::uint64_t owner) const noexcept {
  return owner != owner_ || std::ranges::all_of(payload_.rest(), os::is_readable);
}

void Outbox::withdraw(std::uint64_t owner) {
  if (payload_.empty() || owner != owner_) return;
  const std::size_t length = total_bytes(payload_.rest());
  bytes_.room(length);
  const Bytes later = bytes_.bytes().subspan(payload_at_);
  std::memmove(later.data() + length, later.data(), later.size());
  gather(later.data(), payload_.rest());
  bytes_.grow(length);
  payload_.reset();
}

[[gnu::noinline]] ssize_t Outbox::write_with_chunk(int socket) noexcept {
  std::array<iovec, parts_per_call + 2> list;  // NOLINT(*-member-init): filled as far as it is used
  const Bytes bytes = bytes_.bytes();
  list[0] = {.iov_base = bytes.data(), .iov_len = payload_at_};
  const std::size_t parts = payload_.list(std::span(list).subspan(1, parts_per_call));
  list[1 + parts] = {.iov_base = bytes.data() + payload_at_, .iov_len = bytes.size() - payload_at_};
  msghdr message{};
  message.msg_iov = list.data();
  message.msg_iovlen = parts + (parts == payload_.rest().size() ? 2 : 1);
  const ssize_t written = ::sendmsg(socket, &message, MSG_NOSIGNAL);
  if (written <= 0) return written;
  const std::size_t before = std::min<std::size_t>(written, payload_at_);
  payload_at_ -= before;
  bytes_.pop(written - payload_.advance(written - before));
  return written;
}

int Outbox::write(int socket) noexcept {
  while (!empty()) {
    ssize_t written = 0;
    if (has_chunk()) {
      written = write_with_chunk(socket);
    } else {
      written = ::send(socket, bytes_.bytes().data(), bytes_.size(), MSG_NOSIGNAL);
      if (written > 0) bytes_.pop(written);
    }
    if (written < 0 && errno != EINTR) return errno;
  }
  return 0;
}

void Outbox::trim() noexcept {
  bytes_.trim();
  if (!has_chunk()) gathered_.trim();
}

void Outbox::discard() noexcept {
  bytes_.pop(bytes_.size());
  payload_.reset();
}

}  // namespace polyrail::rail::tcp
