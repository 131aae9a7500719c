// How things fail: set-up throws an Error, and the data path returns a Status.
#pragma once

#include <polyrail/export.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace polyrail {

/// Later releases add values at the end. Treat one that you do not know as a failure.
enum class Status : std::uint16_t {
  ok,
  busy,              ///< Back-pressure: nothing was posted. Poll, then try again.
  timed_out,         ///< A wait ended first. The operation goes on.
  truncated,         ///< The receive buffer was too small, and holds the message's first bytes.
  cancelled,         ///< Ended by cancel(), remove_peer() or close().
  withdrawn,         ///< The other side cancelled this message after it was matched.
  too_late,          ///< cancel() could not undo the operation, which goes on.
  unfenced,          ///< Ended, but the buffer is in use until an Operation::quiet completion.
  not_found,         ///< No such message, or the request's completion was already taken.
  unknown_peer,      ///< The peer was removed, or never belonged to this endpoint.
  peer_dead,         ///< The peer's endpoint is known to be gone.
  peer_closed,       ///< The peer closed its endpoint, or removed ours.
  peer_unreachable,  ///< No rail in common, or no link worked for the peer timeout.
  peer_reset,        ///< The peer lives, but had given up on us and dropped what we shared.
  refused,           ///< The peer did not accept the secret in its address.
  incompatible,      ///< No wire or address version in common.
  protocol_error,    ///< The peer sent something impossible.
  invalid_argument,
  unsupported,
  out_of_resources,  ///< Memory, descriptors, or a limit in docs/limits.md.
  closed,            ///< The endpoint was closed.
  forked,            ///< The object belongs to the parent process.
  damaged_key,       ///< The bytes are not a key.
  foreign_key,       ///< The key is to a region of some other context than the peer's.
  revoked,           ///< The region was revoked.
  stale_key,         ///< The region was revoked, and its id now names another.
  unknown_region,    ///< The peer has no region with this id, or the Remote was released.
  access_denied,     ///< The region was exposed without this right.
  out_of_bounds,     ///< A byte or page lies outside its region or buffer.
  misaligned,        ///< An atomic value's address at the target is no multiple of its size.
  slow_path,         ///< Strict mode forbids the fall-back that this would take.
  bad_address,       ///< The kernel or the GPU's driver found that the buffer is not there.
  device_error,      ///< A call to the CUDA driver failed, here or at the peer. The log names it.
  stream_capturing,  ///< The CUDA stream to wait for is capturing a graph.
};

/// The enumerator's name, such as "peer_dead".
POLYRAIL_API const char* to_string(Status status) noexcept;

/// Thrown by set-up calls. what() names the cause and, where there is one, the remedy.
class POLYRAIL_API Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  [[nodiscard]] Status status() const noexcept { return status_; }

 private:
  Status status_;
};

}  // namespace polyrail
