// The values that describe an operation: its peer, tag and options, its handle and its completion.
//
// Later releases put new fields where `reserved` is, with zero meaning today's behaviour. So name
// the fields that you set, as in `{.context = this}`, and leave `reserved` alone.
#pragma once

#include <polyrail/status.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace polyrail {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// The largest message that inject() takes.
inline constexpr std::size_t max_inject_bytes = 256;
/// The most buffers in one message, or in one region.
inline constexpr std::size_t max_parts = 1024;

/// A remote endpoint. `index` is small and dense, so it can index the application's own tables.
/// A removed peer's index is given out again with another generation: old handles never reach it.
struct Peer {
  std::uint32_t index = UINT32_MAX;
  std::uint32_t generation = 0;

  friend constexpr bool operator==(Peer, Peer) = default;
};

/// As the source of a receive: a message from any peer, added or not.
inline constexpr Peer any_peer{};

/// Any 64-bit number, or `untagged`. Tagged and untagged messages never match each other.
class Tag {
 public:
  constexpr Tag() noexcept = default;
  constexpr Tag(std::uint64_t value) noexcept  // NOLINT(*-explicit-*): a number is a tag
      : value_(value), tagged_(1) {}

  /// For the own messages of a layer whose callers use all 64 bits of a tag. These count as
  /// untagged, and match only with the same number, whatever `ignore` says. `untagged` is 0.
  [[nodiscard]] static constexpr Tag internal(std::uint64_t number) noexcept {
    Tag tag;
    tag.value_ = number;
    return tag;
  }

  [[nodiscard]] constexpr std::uint64_t value() const noexcept { return value_; }
  [[nodiscard]] constexpr bool tagged() const noexcept { return tagged_ != 0; }

 private:
  std::uint64_t value_ = 0;
  std::uint64_t tagged_ = 0;  // a whole word, so that callers keep a tag in registers
};

inline constexpr Tag untagged{};

/// The least that must have happened when a send completes. A large message, or one sent after the
/// receiver's eager credit ran out, stays in its buffer until it is matched or fetched, whatever
/// the level. Config::fetch_unmatched may let a lone one over TCP leave at once.
enum class Level : std::uint8_t {
  reusable,   ///< The buffer is free. The message will arrive if we live on or close().
  delivered,  ///< The peer's endpoint holds the message.
  matched,    ///< A receive took the message, or the peer discarded it.
};

/// Which large transfers go first where several wait for the same links. Each step has eight times
/// the share of the one below it. It changes neither the order of matching nor any fence.
enum class Priority : std::uint8_t { normal, low, high };

/// Where a buffer lives. docs/gpu.md has the rules for GPU memory.
enum class MemoryKind : std::uint8_t {
  detect,  ///< Asks the CUDA driver, if the process has loaded it.
  host,    ///< The CPU can touch it. This is not checked, which saves that question.
  cuda,    ///< The CUDA driver knows it; else the call gives bad_address.
};

/// A CUstream or cudaStream_t, or none. As in CUDA, a null handle is the legacy default stream.
class CudaStream {
 public:
  constexpr CudaStream() noexcept = default;
  explicit CudaStream(void* handle) noexcept
      : handle_(handle != nullptr ? reinterpret_cast<std::uintptr_t>(handle) : legacy) {}

  /// 0 for none, and CU_STREAM_LEGACY for a null handle.
  [[nodiscard]] constexpr std::uint64_t handle() const noexcept { return handle_; }
  explicit constexpr operator bool() const noexcept { return handle_ != 0; }

 private:
  static constexpr std::uint64_t legacy = 1;
  std::uint64_t handle_ = 0;
};

struct SendOptions {
  void* context = nullptr;  ///< Comes back in the completion.
  std::uint64_t data = 0;   ///< Reaches the receiver's completion, if `has_data`.
  bool has_data = false;
  Level level = Level::reusable;
  bool silent = false;  ///< Report a completion only if the send fails.
  /// Report none if the send succeeds within its call. The request's `id` is then 0.
  bool silent_at_once = false;
  bool more = false;  ///< More sends follow at once, so this one may wait for them, up to 1 ms.
  MemoryKind memory = MemoryKind::detect;
  Priority priority = Priority::normal;
  /// Read the buffer only once the work that this stream has now is done. Later sends to the peer
  /// wait behind this one.
  CudaStream after{};
  std::array<std::uint64_t, 1> reserved{};
};

struct ReceiveOptions {
  void* context = nullptr;   ///< Comes back in the completion.
  std::uint64_t ignore = 0;  ///< Bits of the tag that need not match.
  bool silent = false;       ///< Report a completion only if the receive fails.
  MemoryKind memory = MemoryKind::detect;
  CudaStream after{};  ///< Fill the buffer only once the work that this stream has now is done.
  std::array<std::uint64_t, 1> reserved{};
};

struct PeekOptions {
  std::uint64_t ignore = 0;  ///< Bits of the tag that need not match.
  bool claim = false;        ///< Set the message aside, for receive(Claim, ...) or discard().
  bool stored_only = false;  ///< Make no progress: look only at what earlier calls have taken in.
  std::array<std::uint64_t, 2> reserved{};
};

struct CancelOptions {
  /// End the operation even where that loses a message, or cannot stop one from arriving.
  bool force = false;
  std::array<std::uint64_t, 2> reserved{};
};

/// The result of posting. If `status` is ok, exactly one completion follows (none for a silent
/// success). Otherwise nothing was posted. It need not be kept, and there is nothing to free.
struct [[nodiscard]] Request {
  std::uint64_t id = 0;
  Status status = Status::not_found;

  explicit constexpr operator bool() const noexcept { return status == Status::ok; }
};

/// A message that peek() set aside.
enum class Claim : std::uint64_t { none = 0 };

/// What peek() found.
struct Message {
  Status status = Status::not_found;
  bool has_data = false;
  Peer peer{};
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::size_t bytes = 0;
  Claim claim = Claim::none;
  std::array<std::uint64_t, 2> reserved{};

  explicit constexpr operator bool() const noexcept { return status == Status::ok; }
};

/// What a completion reports. Later kinds appear only if the application asks for them.
enum class Operation : std::uint8_t {
  send,
  receive,
  release,  ///< A buffer from receive_many() is the caller's again.
  quiet,    ///< The buffer of an operation that ended as `unfenced` is the caller's again.
  write,
  read,
  atomic,
  notify,  ///< Our notify() has left.
  flush,
  revoke,
  /// From a peer, with no request of ours. `data` is its value. Unless it came alone, `tagged` is
  /// set, `tag` is the region's id, and `bytes` is the size of the transfer that it follows.
  notification,
  event,  ///< Endpoint::events() has news. Only with EndpointOptions::announce_events.
  /// With no request of ours: `data` messages to `peer`, which had counted as sent, are not known
  /// to have arrived. Only with EndpointOptions::announce_losses.
  loss,
};

struct Completion {
  Status status = Status::ok;
  Operation operation = Operation::send;
  bool tagged = false;
  bool has_data = false;
  Peer peer{};  ///< Where the message went, or where it came from.
  void* context = nullptr;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::size_t bytes = 0;          ///< Bytes sent, or stored in the buffer.
  std::size_t message_bytes = 0;  ///< The whole message: more than `bytes` if it was truncated.
  std::byte* buffer = nullptr;    ///< Where a received message starts.
  std::array<std::uint64_t, 2> reserved{};
};

/// Writes a message's payload to `into`, and gives its length. It must not call the endpoint.
using Packer = std::size_t (*)(void* context, Bytes into) noexcept;
/// Takes the payload of the message that `receive` describes, or gives false to have it copied to
/// the receive's buffer. It must not call the endpoint. Only a faulty peer changes the payload.
using Unpacker = bool (*)(const Completion& receive, ConstBytes payload) noexcept;

/// The completions that poll() or wait() stored, as a range.
struct Batch {
  Completion* first = nullptr;
  std::uint32_t count = 0;
  /// Not ok only if the batch is empty: timed_out, closed, forked or invalid_argument.
  Status status = Status::ok;

  [[nodiscard]] constexpr Completion* begin() const noexcept { return first; }
  [[nodiscard]] constexpr Completion* end() const noexcept { return first + count; }
  [[nodiscard]] constexpr std::size_t size() const noexcept { return count; }
  [[nodiscard]] constexpr bool empty() const noexcept { return count == 0; }
};

}  // namespace polyrail
