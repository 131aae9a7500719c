// Reads and writes. A write completes once it is visible at the target, which meets every level.
#include <vector>

#include "buffers.h"
#include "endpoint.h"
#include "offer.h"
#include "transfers.h"

namespace polyrail::fi {
namespace {

constexpr std::uint64_t read_flags = transmit_defaults | FI_MORE;
constexpr std::uint64_t write_flags = read_flags | FI_REMOTE_CQ_DATA;

// A read ends with the shorter side, but a write that does not fit would lose bytes.
void require_room(std::span<const iovec> parts, std::size_t room) {
  for (const iovec& part : parts) {
    require(part.iov_len <= room, FI_EINVAL, "the remote buffer is shorter than the local ones");
    room -= part.iov_len;
  }
}

template <typename Piece>
[[gnu::noinline]] std::vector<Piece> pieces_of(std::span<const iovec> parts,
                                               const fi_rma_iov& there) {
  std::vector<Piece> pieces;
  pieces.reserve(parts.size());
  std::size_t done = 0;
  for (const iovec& part : parts) {
    const Bytes bytes = bytes_of(part).first(std::min(part.iov_len, there.len - done));
    require(done <= UINT64_MAX - there.addr, FI_EINVAL, "the remote address overflows");
    pieces.push_back({.local = bytes, .at = there.addr + done});
    done += bytes.size();
  }
  return pieces;
}

Request start_transfer(Endpoint& endpoint, Pending& ours, const fi_msg_rma& message,
                       std::uint64_t flags) {
  require(message.rma_iov_count == 1 && message.rma_iov != nullptr, FI_EINVAL,
          "a transfer takes one remote buffer: rma_iov_limit is 1");
  const fi_rma_iov& there = *message.rma_iov;
  const Remote remote = endpoint.remotes.find(endpoint.peers.peer_at(message.addr), there.key);
  const std::span parts = list_at(message.msg_iov, message.iov_count);
  TransferOptions options{.context = &ours, .fence = endpoint.fenced, .memory = endpoint.memory};
  if ((flags & FI_REMOTE_CQ_DATA) != 0) options.notify = message.data;

  const bool writing = (ours.flags & FI_WRITE) != 0;
  if (writing) require_room(parts, there.len);
  const bool copied = writing && (flags & FI_INJECT) != 0;
  if (parts.size() > 1 && !copied) {
    return writing
               ? endpoint.native.write_batch(pieces_of<WritePiece>(parts, there), remote, options)
               : endpoint.native.read_batch(pieces_of<ReadPiece>(parts, there), remote, options);
  }
  Bytes here = copied ? endpoint.keep_copy(ours, parts) : only_part(parts);
  here = here.first(std::min(here.size(), there.len));
  return writing ? endpoint.native.write(here, remote, there.addr, options)
                 : endpoint.native.read(here, remote, there.addr, options);
}

ssize_t transfer(fid_ep* handle, std::uint64_t direction, const fi_msg_rma& message,
                 std::uint64_t flags) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  const Guard guard(endpoint.lock);
  return endpoint.post(
      direction == FI_WRITE ? endpoint.writes : endpoint.reads, FI_RMA | direction, message.context,
      flags, [&](Pending& ours) { return start_transfer(endpoint, ours, message, flags); });
}

template <std::uint64_t Direction>
ssize_t transfer_message(fid_ep* handle, const fi_msg_rma* message, std::uint64_t flags) noexcept {
  constexpr std::uint64_t known = Direction == FI_WRITE ? write_flags : read_flags;
  if ((flags & ~known) != 0) return refuse_flags(flags & ~known);
  return message != nullptr ? transfer(handle, Direction, *message, flags) : refuse_null_message();
}

// Serves every call that takes no flags, with `more_flags` beside the endpoint's own.
ssize_t transfer_list(fid_ep* handle, std::uint64_t direction, const iovec* list, std::size_t count,
                      fi_addr_t peer, std::uint64_t at, std::uint64_t key, void* context,
                      std::uint64_t more_flags = 0, std::uint64_t data = 0) noexcept {
  const fi_rma_iov there{.addr = at, .len = SIZE_MAX, .key = key};
  return transfer(handle, direction,
                  {.msg_iov = list,
                   .desc = nullptr,
                   .iov_count = count,
                   .addr = peer,
                   .rma_iov = &there,
                   .rma_iov_count = 1,
                   .context = context,
                   .data = data},
                  Endpoint::of(handle).transmit_flags | more_flags);
}

template <std::uint64_t Direction>
ssize_t transfer_parts(fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t peer,
                       std::uint64_t at, std::uint64_t key, void* context) noexcept {
  return transfer_list(handle, Direction, list, count, peer, at, key, context);
}

template <std::uint64_t Direction, typename Pointer>
[[gnu::flatten]] ssize_t transfer_buffer(fid_ep* handle, Pointer buffer, std::size_t size, void*,
                                         fi_addr_t peer, std::uint64_t at, std::uint64_t key,
                                         void* context) noexcept {
  const iovec part = part_at(buffer, size);
  return transfer_list(handle, Direction, &part, 1, peer, at, key, context);
}

ssize_t write_with_data(fid_ep* handle, const void* buffer, std::size_t size, void*,
                        std::uint64_t data, fi_addr_t peer, std::uint64_t at, std::uint64_t key,
                        void* context) noexcept {
  const iovec part = part_at(buffer, size);
  return transfer_list(handle, FI_WRITE, &part, 1, peer, at, key, context, FI_REMOTE_CQ_DATA, data);
}

ssize_t inject_write(fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t peer,
                     std::uint64_t at, std::uint64_t key) noexcept {
  const iovec part = part_at(buffer, size);
  return transfer_list(handle, FI_WRITE, &part, 1, peer, at, key, nullptr, FI_INJECT | unreported);
}

ssize_t inject_write_with_data(fid_ep* handle, const void* buffer, std::size_t size,
                               std::uint64_t data, fi_addr_t peer, std::uint64_t at,
                               std::uint64_t key) noexcept {
  const iovec part = part_at(buffer, size);
  return transfer_list(handle, FI_WRITE, &part, 1, peer, at, key, nullptr,
                       FI_INJECT | unreported | FI_REMOTE_CQ_DATA, data);
}

}  // namespace

fi_ops_rma rma_calls{.size = sizeof(fi_ops_rma),
                     .read = transfer_buffer<FI_READ>,
                     .readv = transfer_parts<FI_READ>,
                     .readmsg = transfer_message<FI_READ>,
                     .write = transfer_buffer<FI_WRITE>,
                     .writev = transfer_parts<FI_WRITE>,
                     .writemsg = transfer_message<FI_WRITE>,
                     .inject = inject_write,
                     .writedata = write_with_data,
                     .injectdata = inject_write_with_data};

}  // namespace polyrail::fi
