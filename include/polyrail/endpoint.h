// Where operations are posted and completed. docs/api.md and docs/one-sided.md explain the rules
// behind these calls.
#pragma once

#include <polyrail/address.h>
#include <polyrail/context.h>
#include <polyrail/export.h>
#include <polyrail/insight.h>
#include <polyrail/operation.h>
#include <polyrail/region.h>
#include <polyrail/status.h>
#include <polyrail/transfer.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace polyrail {

namespace runtime {
class Worker;
}

/// A timeout that never ends.
inline constexpr std::chrono::nanoseconds forever = std::chrono::nanoseconds::max();

struct EndpointOptions {
  /// Let threads call the endpoint at the same time. Calls take a mutex while threads alternate.
  bool shared = false;
  /// Give an Operation::event completion when events() has news, so that waiting calls wake.
  bool announce_events = false;
  /// Give an Operation::loss completion for messages that fail after they had counted as sent.
  bool announce_losses = false;
  /// Set by a layer that takes completions and events on the application's behalf. Taking them then
  /// tells nobody of a gap in a stream; only a refused call or peer_info() does.
  bool relayed = false;
  /// Set by a layer to which any completion frees the buffer. An operation that would end as
  /// `unfenced` gives only its Operation::quiet completion, with the status `cancelled`.
  bool quiet_only = false;
  std::array<std::uint64_t, 3> reserved{};
};

struct PeerInfo {
  Address address;
  Status status = Status::ok;  ///< Not ok once the peer has failed.
  std::string detail;  ///< For people: its rank, host and pid once known, and why it failed.
  std::array<std::uint64_t, 4> reserved{};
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
  /// Closes the endpoint as close(forever) does, unless close() was called.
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
  /// that had completed have arrived. If any message is dropped, the peer is told.
  Status remove_peer(Peer peer) noexcept;
  /// Removes the peer only where that can lose nothing. Gives too_late if it is connected or
  /// connecting, and else busy while any of its messages has not been received.
  Status forget_peer(Peer peer) noexcept;
  /// Throws Error for an unknown peer.
  [[nodiscard]] PeerInfo peer_info(Peer peer) const;
  /// Gives the status that peer_info() would, or unknown_peer. It never counts as being told of a
  /// gap in the peer's stream.
  [[nodiscard]] Status peer_status(Peer peer) const noexcept;

  // Sending. Messages to one peer match in the order sent.

  Request send(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options = {}) noexcept;
  /// Sends the parts as one message. The list itself is copied.
  Request send_parts(Peer to, Tag tag, std::span<const ConstBytes> parts,
                     const SendOptions& options = {}) noexcept;
  /// Sends up to max_inject_bytes, with no completion: the buffer is free on return.
  /// `options.level` must be Level::reusable, and `options.after` none.
  [[nodiscard]] Status inject(Peer to, Tag tag, ConstBytes buffer,
                              const SendOptions& options = {}) noexcept;

  /// Does what inject() does with up to `most_bytes` that `pack` writes straight into the link's
  /// buffer. `pack` gets `options.context`. Gives busy, without calling it, unless a message of
  /// that length can leave at once and whole; send() then has to take it, which also connects.
  /// Gives invalid_argument, and sends nothing, if `pack` gives more than `most_bytes`.
  [[nodiscard]] Status inject_packed(Peer to, Tag tag, std::size_t most_bytes, Packer pack,
                                     const SendOptions& options = {}) noexcept;

  // Receiving. A message goes to the earliest posted receive that matches it.

  Request receive(Peer from, Tag tag, Bytes buffer, const ReceiveOptions& options = {}) noexcept;
  /// Scatters one message over the parts. The list itself is copied.
  Request receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                        const ReceiveOptions& options = {}) noexcept;
  /// Receives as receive() does, into host memory. A short message that arrives within poll(), or a
  /// wait() for a batch, may first be offered to `unpack` where it lies. If that takes it, the
  /// completion's `buffer` is null.
  Request receive_packed(Peer from, Tag tag, Bytes buffer, Unpacker unpack,
                         const ReceiveOptions& options = {}) noexcept;
  /// Receives one message after another into `buffer`, each with its own completion and at a
  /// further multiple of 8 bytes. Ends once fewer than `min_free` bytes are left, or the next
  /// message does not fit in what is left. The request's own completion, Operation::release, comes
  /// last.
  Request receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                       const ReceiveOptions& options = {}) noexcept;
  /// Gives the message that such a receive would take now; else not_found, or `from`'s failure.
  [[nodiscard]] Message peek(Peer from, Tag tag, const PeekOptions& options = {}) noexcept;
  Request receive(Claim claim, Bytes buffer, const ReceiveOptions& options = {}) noexcept;
  Request receive_parts(Claim claim, std::span<const Bytes> parts,
                        const ReceiveOptions& options = {}) noexcept;
  /// Drops a claimed message. To its sender it counts as received.
  Status discard(Claim claim) noexcept;

  // One-sided operations. The target's application makes no call. They are unordered unless
  // fenced, but atomics to one peer apply in order. `at` is an offset or an address, as the region
  // was exposed.

  /// Does no I/O. Throws Error for a damaged key or an unknown peer.
  Remote import(Peer owner, ConstBytes key);
  /// Stands for whichever region has this id when an operation starts.
  Remote import(Peer owner, std::uint64_t id);
  /// Operations that were posted go on.
  Status release(Remote remote) noexcept;
  /// Gives the local address of the byte at `at`, if the region may be read and written, and is
  /// from allocate() on this host or of our own context. Else it gives null. It may open the link
  /// and wait, as path() does. Memory from allocate() stays mapped until release().
  [[nodiscard]] std::byte* pointer(Remote remote, std::uint64_t at) noexcept;

  /// Completes when every byte is visible at the target.
  Request write(ConstBytes from, Remote to, std::uint64_t at,
                const TransferOptions& options = {}) noexcept;
  Request read(Bytes into, Remote from, std::uint64_t at,
               const TransferOptions& options = {}) noexcept;
  /// Moves many pieces as one operation. The list itself is copied.
  Request write_batch(std::span<const WritePiece> pieces, Remote to,
                      const TransferOptions& options = {}) noexcept;
  Request read_batch(std::span<const ReadPiece> pieces, Remote from,
                     const TransferOptions& options = {}) noexcept;

  /// Copies page `local_pages[i]` to page `remote_pages[i]`, in each layer, as one operation. The
  /// lists are copied. The local side is a buffer, or a region of our context with any rights.
  Request write_pages(ConstBytes local, PageList local_pages, Remote remote, PageList remote_pages,
                      const PageLayout& layout, const TransferOptions& options = {}) noexcept;
  Request write_pages(const Region& local, PageList local_pages, Remote remote,
                      PageList remote_pages, const PageLayout& layout,
                      const TransferOptions& options = {}) noexcept;
  /// Copies the other way: from `remote_pages[i]` to `local_pages[i]`.
  Request read_pages(Bytes local, PageList local_pages, Remote remote, PageList remote_pages,
                     const PageLayout& layout, const TransferOptions& options = {}) noexcept;
  Request read_pages(const Region& local, PageList local_pages, Remote remote,
                     PageList remote_pages, const PageLayout& layout,
                     const TransferOptions& options = {}) noexcept;

  Request atomic(Remote remote, std::uint64_t at, const Atomic& atomic,
                 const TransferOptions& options = {}) noexcept;
  /// Applies any `op` but compare_swap to one value. `previous` may be null.
  template <AtomicValue Value>
  Request atomic(Remote remote, std::uint64_t at, AtomicOp op, Value operand,
                 std::type_identity_t<Value>* previous = nullptr,
                 const TransferOptions& options = {}) noexcept {
    return atomic(remote, at,
                  {.op = op,
                   .type = atomic_type_of<Value>,
                   .operands = std::as_bytes(std::span(&operand, op == AtomicOp::load ? 0 : 1)),
                   .previous = std::as_writable_bytes(std::span(previous, previous ? 1 : 0))},
                  options);
  }
  template <AtomicValue Value>
  Request compare_swap(Remote remote, std::uint64_t at, std::type_identity_t<Value> expected,
                       std::type_identity_t<Value> desired, Value* previous,
                       const TransferOptions& options = {}) noexcept {
    return atomic(remote, at,
                  {.op = AtomicOp::compare_swap,
                   .type = atomic_type_of<Value>,
                   .operands = std::as_bytes(std::span(&desired, 1)),
                   .expected = std::as_bytes(std::span(&expected, 1)),
                   .previous = std::as_writable_bytes(std::span(previous, previous ? 1 : 0))},
                  options);
  }

  /// Sends a notification by itself. It leaves once all earlier one-sided operations to the peer
  /// have ended. It fails instead, with that status, if an earlier write or atomic has failed and
  /// the caller had not taken the news when it made this call. `options.notify` must be empty.
  Request notify(Peer to, std::uint64_t value, const TransferOptions& options = {}) noexcept;
  /// While held, notifications count as untaken even once their completions are, and so hold their
  /// senders back. For a caller that has to go on polling while its own queue of them is full.
  Status hold_notifications(bool held) noexcept;
  /// Completes once all earlier one-sided operations to the peer, or to any_peer, have ended. Its
  /// status is that of the first that failed since the last flush.
  Request flush(Peer peer, const FlushOptions& options = {}) noexcept;
  /// Region::revoke() with a completion instead of a wait. The region is of our context.
  Request revoke(Region& region, const RevokeOptions& options = {}) noexcept;

  /// Ends an operation as `cancelled`, where it can still be undone or cut short. Gives too_late
  /// for any other, unless forced. Never waits for the peer. The completion still has to be taken.
  Status cancel(Request request, const CancelOptions& options = {}) noexcept;
  /// Whether the operation is `unfenced`, and its Operation::quiet completion is yet to be taken.
  [[nodiscard]] bool is_unfenced(Request request) const noexcept;

  // Completions. Each is handed out once, by whichever of these calls takes it first.

  /// Makes progress and takes the completions that are ready, oldest first. Never blocks.
  Batch poll(std::span<Completion> completions) noexcept;
  /// Takes completions as poll() does, but waits for at least one: it spins briefly, then sleeps.
  Batch wait(std::span<Completion> completions,
             std::chrono::nanoseconds timeout = forever) noexcept;
  /// Waits for one request, and leaves other completions queued. A request that was not posted
  /// gives its own status back. With a timeout of zero, this tests.
  Completion wait(Request request, std::chrono::nanoseconds timeout = forever) noexcept;
  /// Gives a descriptor for epoll, poll or select, which the endpoint owns. See arm().
  [[nodiscard]] int descriptor();
  /// Call after descriptor(), before each sleep on it. If it gives ok, the descriptor is readable
  /// by the time the next completion is ready or peek() can find a further message, and at times
  /// with neither. If it gives busy, poll or peek, and arm again.
  [[nodiscard]] Status arm() noexcept;

  // Insight

  /// How a message in `buffer` would travel. Opens the link if need be, and waits for it.
  [[nodiscard]] Path path(Peer to, ConstBytes buffer, const PathOptions& options = {});
  /// Tells how an Operation::write, read or atomic of so many bytes would travel.
  [[nodiscard]] Path path(Remote remote, Operation operation, std::size_t bytes,
                          const PathOptions& options = {});
  /// Takes what has happened to links and peers, oldest first. The latest 1,024 are kept.
  [[nodiscard]] std::vector<Event> events();
  [[nodiscard]] Statistics statistics() const;
  /// Gives the rails of statistics() alone.
  [[nodiscard]] std::vector<RailTraffic> traffic() const;

  /// Begins to close, and waits up to `timeout` without giving anything up. Gives ok once nothing
  /// is left to deliver, and else timed_out. It may be called again; close() finishes the job.
  Status drain(std::chrono::nanoseconds timeout) noexcept;
  /// Cancels receives, waits up to `timeout` for every send and one-sided operation, cancels the
  /// rest, and disconnects. A peer need not post a receive for that. With `forever`, it waits for
  /// as long as the peers live, or until SIGINT. Completions can still be taken afterwards.
  CloseReport close(std::chrono::nanoseconds timeout) noexcept;

 private:
  std::unique_ptr<runtime::Worker> worker_;
};

}  // namespace polyrail
