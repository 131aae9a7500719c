#include "rail/tcp/inbox.h"

#include <sys/socket.h>

#include <array>

#include "os/address_space.h"

namespace polyrail::rail::tcp {
namespace {

constexpr std::size_t most_read = std::size_t{128} << 10U;
// This much holds the next chunk's head and a few control frames, and little of its payload.
constexpr std::size_t read_past_payload = 512;

}  // namespace

Inbox::Step Inbox::deliver(Sink& sink, Link& link) {
  if (in_chunk_) return continue_chunk(sink, link);
  const Bytes bytes = bytes_.bytes();
  if (bytes.size() < sizeof(Prefix)) return Step::starved;
  const auto prefix = load<Prefix>(bytes.data());
  if ((prefix & chunk_bit) != 0) return begin_chunk(sink, link, prefix);
  if (prefix == 0 || prefix > wire::max_frame_bytes) return Step::malformed;
  if (bytes.size() < sizeof prefix + prefix) {
    missing_ = sizeof prefix + prefix - bytes.size();
    return Step::starved;
  }
  taken_ += sizeof prefix + prefix;
  bytes_.pop(sizeof prefix + prefix);  // it stays where it is until the next read
  return sink.on_frame(link, bytes.subspan(sizeof prefix, prefix)) ? Step::delivered : Step::paused;
}

[[gnu::noinline]] Inbox::Step Inbox::begin_chunk(Sink& sink, Link& link, Prefix prefix) {
  const std::size_t length = prefix & ((1U << padding_shift) - 1);
  const std::size_t head = chunk_head_bytes + ((prefix & ~chunk_bit) >> padding_shift);
  if (length == 0 || length > wire::max_chunk_bytes) return Step::malformed;
  if (bytes_.size() < head) return Step::starved;
  landing_.begin(load<wire::Chunk>(bytes_.bytes().data() + sizeof prefix), length);
  bytes_.pop(head);
  chunk_left_ = length;
  in_chunk_ = true;
  // More chunks are likely. Payload that passes through our buffer costs system calls to check its
  // memory, so the next read ends where this payload began.
  const bool aligned = length >= least_padded && (taken_ + head) % payload_alignment == 0;
  read_size_ = aligned ? std::min(taken_ + head, least_read) : least_read;
  sink.on_chunk(link, landing_);
  landing_.hand_over_parts(payload_.reset());
  return Step::delivered;
}

[[gnu::noinline]] Inbox::Step Inbox::continue_chunk(Sink& sink, Link& link) {
  const std::size_t buffered = std::min(bytes_.size(), chunk_left_);
  const bool small = is_small(landing_.chunk, landing_.length);
  bool writable = true;
  payload_.advance(buffered, [&](Bytes part, std::size_t offset) {
    writable = writable && (small || os::is_writable(part));
    if (writable) copy_bytes(part.data(), bytes_.bytes().data() + offset, part.size());
  });
  if (!writable) fault(sink, link);
  bytes_.pop(buffered);
  chunk_left_ -= buffered;
  if (chunk_left_ != 0) return Step::starved;
  in_chunk_ = false;
  sink.on_landed(link, landing_);
  landing_.drop();
  return Step::delivered;
}

[[gnu::noinline]] ssize_t Inbox::read_payload(int socket) {
  std::array<iovec, parts_per_call + 1> list;  // NOLINT(*-member-init): filled as far as it is used
  const std::size_t parts = payload_.list(std::span(list).first(parts_per_call));
  list[parts] = {.iov_base = bytes_.room(read_past_payload), .iov_len = read_past_payload};
  msghdr message{};
  message.msg_iov = list.data();
  message.msg_iovlen = parts + (parts == payload_.rest().size() ? 1 : 0);
  const ssize_t got = ::recvmsg(socket, &message, 0);
  if (got <= 0) return got;
  const std::size_t landed = payload_.advance(got);
  chunk_left_ -= landed;
  full_ = false;
  bytes_.grow(got - landed);
  return got;
}

ssize_t Inbox::read(int socket) {
  if (!payload_.empty()) return read_payload(socket);
  const bool afresh = bytes_.empty() && !full_;
  const std::size_t size = std::max(read_size_, missing_ != 0 ? missing_ + read_past_payload : 0);
  const ssize_t got = ::recv(socket, bytes_.room(size), size, 0);
  if (got <= 0) return got;
  bytes_.grow(got);
  missing_ = 0;
  if (afresh) taken_ = 0;
  full_ = static_cast<std::size_t>(got) >= read_size_;
  if (full_) read_size_ = std::min(4 * read_size_, most_read);
  return got;
}

void Inbox::drop() noexcept {
  landing_.drop();
  payload_.reset();
}

void Inbox::withdraw(std::uint64_t owner) noexcept {
  if (owner == landing_.owner) drop();
}

[[gnu::noinline]] void Inbox::fault(Sink& sink, Link& link) {
  drop();
  sink.on_fault(link, landing_.owner);
}

void Inbox::trim() noexcept {
  bytes_.trim();
  read_size_ = least_read;
}

}  // namespace polyrail::rail::tcp
