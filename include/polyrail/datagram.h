// Single packets that may be lost, repeated or reordered. docs/datagrams.md has the rules.
#pragma once

#include <polyrail/context.h>
#include <polyrail/endpoint.h>
#include <polyrail/export.h>
#include <polyrail/operation.h>
#include <polyrail/status.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace polyrail {

namespace datagram {
class Mailbox;
}

struct DatagramOptions {
  /// How many datagrams may wait to be received, from 1 to 16,384. Further ones are lost. The
  /// kernel or the device may allow fewer.
  std::uint64_t backlog = 256;
  std::array<std::uint64_t, 3> reserved{};
};

/// What DatagramEndpoint::receive() took.
struct Datagram {
  Status status = Status::timed_out;  ///< With `truncated`, the fields below are set too.
  Peer peer{};                        ///< The sender, or any_peer for one that was not added.
  std::size_t bytes = 0;              ///< Stored in the buffer.
  std::size_t message_bytes = 0;      ///< The whole payload.
  std::array<std::uint64_t, 2> reserved{};

  explicit constexpr operator bool() const noexcept { return status == Status::ok; }
};

/// It talks only to other datagram endpoints, and over one rail: the context's first EFA rail, else
/// its first verbs rail, else UDP on the interfaces of its TCP rails.
///
/// One thread at a time may use it. Buffers are host memory, and are the caller's again on return.
class POLYRAIL_API DatagramEndpoint {
 public:
  static constexpr std::size_t address_bytes = 64;

  /// Throws Error, also if the context has none of those rails.
  explicit DatagramEndpoint(const Context& context, const DatagramOptions& options = {});
  ~DatagramEndpoint();
  /// An endpoint that was moved from may only be destroyed or assigned to.
  DatagramEndpoint(DatagramEndpoint&& other) noexcept;
  DatagramEndpoint& operator=(DatagramEndpoint&& other) noexcept;
  DatagramEndpoint(const DatagramEndpoint&) = delete;
  DatagramEndpoint& operator=(const DatagramEndpoint&) = delete;

  /// "udp", or the name of an RDMA rail, such as "verbs:mlx5_0".
  [[nodiscard]] std::string rail() const;
  /// It holds the secret that admits senders, so share it as you would a password.
  [[nodiscard]] std::array<std::byte, address_bytes> address() const noexcept;
  /// Throws Error unless the bytes are the result of some endpoint's address().
  static void check_address(ConstBytes address);

  /// The peer is not told. The same address gives the same peer. Throws Error for a bad address,
  /// and for one that our rail cannot reach, which on RoCE can take a second to find out.
  Peer add_peer(ConstBytes address);
  /// What the peer sends from now on arrives from any_peer.
  Status remove_peer(Peer peer) noexcept;
  /// The most that send() takes for this peer: the smaller of the two ends' limits. Our own limit
  /// for any_peer, and 0 for an unknown one.
  [[nodiscard]] std::size_t max_payload(Peer to = any_peer) const noexcept;

  /// Never blocks. ok says that the datagram was queued, not that it will arrive. After busy, try
  /// again.
  [[nodiscard]] Status send(Peer to, ConstBytes payload) noexcept;
  /// Takes the next datagram: it spins briefly, then sleeps. With a timeout of zero, this tests.
  [[nodiscard]] Datagram receive(Bytes buffer, std::chrono::nanoseconds timeout = forever) noexcept;

  /// Gives a descriptor for epoll, poll or select, which the endpoint owns. See arm().
  [[nodiscard]] int descriptor() const;
  /// Call before each sleep on the descriptor. If it gives ok, the descriptor is readable by the
  /// time a datagram waits, and at times with none. If it gives busy, receive and arm again.
  [[nodiscard]] Status arm() noexcept;

 private:
  std::unique_ptr<datagram::Mailbox> mailbox_;
};

}  // namespace polyrail
