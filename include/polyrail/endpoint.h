// Where operations are posted and completed. docs/api.md explains the rules behind these calls.
#pragma once

#include <polyrail/address.h>
#include <polyrail/context.h>
#include <polyrail/export.h>
#include <polyrail/operation.h>
#include <polyrail/status.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace polyrail {

namespace runtime {
class Driver;
}

/// A timeout that never ends.
inline constexpr std::chrono::nanoseconds forever = std::chrono::nanoseconds::max();

struct EndpointOptions {
  /// Let threads call the endpoint at the same time, at the price of a mutex in every call.
  bool shared = false;
  std::array<std::uint64_t, 4> reserved{};
};

struct PeerInfo {
  Address address;
  Status status = Status::ok;  ///< Not ok once the peer has failed.
  std::string detail;          ///< For people: why it failed.
  std::array<std::uint64_t, 4> reserved{};
};

/// What one rail has carried for this endpoint. Bytes are payload only.
struct RailTraffic {
  std::string name;
  std::uint64_t links = 0;  ///< Links that are up now.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_direct = 0;  ///< Of both, those copied straight between the two buffers.
  std::array<std::uint64_t, 8> reserved{};
};

struct CloseReport {
  /// ok if both counts are zero. Else unfenced, timed_out, or the failure of a peer.
  Status status = Status::ok;
  /// Messages that are not known to have reached their peer: those that close() gave up on, and
  /// earlier ones that were lost after they had counted as sent.
  std::uint64_t undelivered = 0;
  /// Buffers that a stopped peer may still write to. Each gets an Operation::quiet completion.
  std::uint64_t unfenced = 0;
  std::array<std::uint64_t, 2> reserved{};
};

/// One thread at a time may use an endpoint, unless it is `shared`. While the application makes no
/// calls, the context's service thread keeps its transfers going.
///
/// A buffer belongs to the library from posting until its completion.
class POLYRAIL_API Endpoint {
 public:
  /// Opens the context's rails. With none available, the endpoint can only send to itself.
  explicit Endpoint(const Context& context, const EndpointOptions& options = {});
  /// Closes the endpoint, with the peer timeout as its timeout, unless close() was called.
  ~Endpoint();
  /// An endpoint that was moved from may only be destroyed or assigned to.
  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  // Peers

  [[nodiscard]] Address address() const;
  /// Does no I/O. Either form of an address, added at any time, gives the same peer; our own gives
  /// a peer for sends to self. Adding a failed peer again lets it start afresh.
  Peer add_peer(const Address& address);
  /// Cancels the peer's operations, drops its unmatched messages, and disconnects once the sends
  /// that had completed have arrived.
  Status remove_peer(Peer peer) noexcept;
  /// Throws Error for an unknown peer.
  [[nodiscard]] PeerInfo peer_info(Peer peer) const;

  // Sending. Messages to one peer match in the order sent.

  Request send(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options = {}) noexcept;
  /// Sends the parts as one message. The list itself is copied.
  Request send_parts(Peer to, Tag tag, std::span<const ConstBytes> parts,
                     const SendOptions& options = {}) noexcept;
  /// Sends up to max_inject_bytes, with no completion: the buffer is free on return.
  /// `options.level` must be Level::reusable.
  [[nodiscard]] Status inject(Peer to, Tag tag, ConstBytes buffer,
                              const SendOptions& options = {}) noexcept;

  // Receiving. A message goes to the earliest posted receive that matches it.

  Request receive(Peer from, Tag tag, Bytes buffer, const ReceiveOptions& options = {}) noexcept;
  /// Scatters one message over the parts. The list itself is copied.
  Request receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                        const ReceiveOptions& options = {}) noexcept;
  /// Receives one message after another into `buffer`, each with its own completion and at a
  /// further multiple of 8 bytes. Ends once fewer than `min_free` bytes are left, or the next
  /// message does not fit in what is left. The request's own completion, Operation::release, comes
  /// last.
  Request receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                       const ReceiveOptions& options = {}) noexcept;
  /// The message that such a receive would take now. Else not_found, or the failure of `from`.
  [[nodiscard]] Message peek(Peer from, Tag tag, const PeekOptions& options = {}) noexcept;
  Request receive(Claim claim, Bytes buffer, const ReceiveOptions& options = {}) noexcept;
  Request receive_parts(Claim claim, std::span<const Bytes> parts,
                        const ReceiveOptions& options = {}) noexcept;
  /// Drops a claimed message. To its sender it counts as received.
  Status discard(Claim claim) noexcept;

  /// Ends an unmatched receive, or a send that has not wholly left, as `cancelled`. Gives too_late
  /// for any other, unless forced. Never waits for the peer. The completion still has to be taken.
  Status cancel(Request request, const CancelOptions& options = {}) noexcept;

  // Completions. Each is handed out once, by whichever of these calls takes it first.

  /// Makes progress and takes the completions that are ready, oldest first. Never blocks.
  Batch poll(std::span<Completion> completions) noexcept;
  /// As poll(), but waits for at least one: it spins briefly, then sleeps.
  Batch wait(std::span<Completion> completions,
             std::chrono::nanoseconds timeout = forever) noexcept;
  /// Waits for one request, and leaves other completions queued. A request that was not posted
  /// gives its own status back. With a timeout of zero, this tests.
  Completion wait(Request request, std::chrono::nanoseconds timeout = forever) noexcept;
  /// A descriptor for epoll, poll or select, owned by the endpoint. See arm().
  [[nodiscard]] int descriptor();
  /// Call after descriptor(), before each sleep on it. If it gives ok, the descriptor is readable
  /// by the time the next completion is ready, and at times with none. If it gives busy, poll and
  /// arm again.
  [[nodiscard]] Status arm() noexcept;

  [[nodiscard]] std::vector<RailTraffic> traffic() const;

  /// Cancels receives, waits up to `timeout` for every send to be acknowledged, cancels the rest,
  /// and disconnects. Completions can still be taken afterwards.
  CloseReport close(std::chrono::nanoseconds timeout) noexcept;

 private:
  std::unique_ptr<runtime::Driver> driver_;
};

}  // namespace polyrail
