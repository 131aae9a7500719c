// The frames of one-sided transfers. docs/protocol.md gives their meaning.
#pragma once

#include <polyrail/status.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "wire/frame.h"

namespace polyrail::wire {

// Limits that an initiator must keep and a target enforces.
inline constexpr std::size_t max_open_requests = std::size_t{1} << 16U;
inline constexpr std::size_t max_open_weight = std::size_t{80}
                                               << 20U;  // of those requests, in bytes
inline constexpr std::size_t max_long_body = 2 * max_open_weight;
inline constexpr std::size_t max_inline_reply = std::size_t{64} << 10U;
inline constexpr std::uint32_t max_untaken_notifications = 1U << 16U;

enum class Verb : std::uint8_t { write = 0, read = 1, atomic = 2 };

// A status as it travels: its place in this list.
inline constexpr std::array verdicts{Status::ok,
                                     Status::cancelled,
                                     Status::peer_closed,
                                     Status::unknown_region,
                                     Status::foreign_key,
                                     Status::revoked,
                                     Status::stale_key,
                                     Status::access_denied,
                                     Status::out_of_bounds,
                                     Status::misaligned,
                                     Status::unsupported,
                                     Status::bad_address,
                                     Status::device_error,
                                     Status::out_of_resources,
                                     Status::slow_path};

enum class Verdict : std::uint64_t {};

// Both conversions take what they do not know for `unsupported`.
constexpr Verdict verdict_of(Status status) {
  const auto* const found = std::ranges::find(verdicts, status);
  return found != verdicts.end() ? static_cast<Verdict>(found - verdicts.begin())
                                 : verdict_of(Status::unsupported);
}
constexpr Status status_of(Verdict verdict) {
  const auto index = static_cast<std::size_t>(verdict);
  return index < verdicts.size() ? verdicts[index] : Status::unsupported;
}

struct RegionName {
  std::uint64_t id = 0;
  std::uint64_t generation = 0;  // 0: whichever has the id now
};

struct Lookup {
  static constexpr Type type = Type::lookup;
  RegionName region;
};

// Answers the oldest lookup. If all is well, the key follows.
struct Found {
  static constexpr Type type = Type::found;
  Verdict verdict{};
  std::uint64_t admitted = 0;  // to copy directly
};

namespace request_flag {
inline constexpr std::uint8_t notify = 0x01;
inline constexpr std::uint8_t inline_payload = 0x02;  // in a write's request, else in the answer
inline constexpr std::uint8_t ticket = 0x04;  // for the claims under which a write's chunks land
// The flags of a priority lie above these.
}  // namespace request_flag

// A layout follows, and then any payload, operands or ticket.
struct RmaHeader {
  static constexpr Type type = Type::ask;
  std::uint64_t request = 0;
  RegionName region;
  std::uint64_t notification = 0;
  Verb verb{};
  std::uint8_t flags = 0;
  std::uint8_t atomic_op = 0;
  std::uint8_t atomic_type = 0;
  std::uint32_t reserved = 0;

  [[nodiscard]] bool has(std::uint8_t flag) const noexcept { return (flags & flag) != 0; }

  // A copy of the whole would load it in wide pieces, which wait for the stores that have just made
  // it.
  friend std::byte* store(std::byte* to, const RmaHeader& head) noexcept {
    const auto put = [&](auto... fields) { ((to = polyrail::store(to, fields)), ...); };
    put(head.request, head.region.id, head.region.generation, head.notification, head.verb,
        head.flags, head.atomic_op, head.atomic_type, head.reserved);
    return to;
  }
};

// Every request gets exactly one answer. Any payload follows.
struct Answer {
  static constexpr Type type = Type::answer;
  std::uint64_t request = 0;
  Verdict verdict{};
};

// The initiator says that a read has landed, or a transfer is cancelled.
struct Finish {
  static constexpr Type type = Type::finish;
  std::uint64_t request = 0;
  Verdict verdict{};
};

// The initiator of a read sends this after a link was lost.
struct Repeat {
  static constexpr Type type = Type::repeat;
  std::uint64_t request = 0;
  std::uint64_t from = 0;
};

// A notification that no request carries.
struct Notification {
  static constexpr Type type = Type::notification;
  std::uint64_t value = 0;
  std::uint64_t follows_transfer = 0;
  std::uint64_t region = 0;
  std::uint64_t bytes = 0;
};

struct Taken {
  static constexpr Type type = Type::taken;
  std::uint64_t notifications = 0;
};

// An initiator says that its requests and the chunks of its writes may take effect until then.
struct Lease {
  static constexpr Type type = Type::lease;
  std::int64_t until = 0;  // on the target's clock, in nanoseconds
  std::int64_t sent = 0;   // on the initiator's
};

namespace clock_flag {
inline constexpr std::uint64_t wants_lease = 0x01;
inline constexpr std::uint64_t dropped_chunks = 0x02;  // at some time, for want of one
}  // namespace clock_flag

// A target sends this after each lease, and when it needs one.
struct Clock {
  static constexpr Type type = Type::clock;
  std::int64_t now = 0;
  std::int64_t echo = 0;  // the `sent` of the lease that this answers, or 0
  std::uint64_t flags = 0;
};

// The layout in the region follows, then that in the initiator's memory, and a key to that memory.
struct Invitation {
  static constexpr Type type = Type::invitation;
  RegionName region;
  Ticket ticket;
  std::uint64_t piece_bytes = 0;
  std::uint32_t reads = 0;  // else the initiator writes
  std::uint32_t flags = 0;
};

static_assert(sizeof(RmaHeader) == 40 && sizeof(Invitation) == 40);

}  // namespace polyrail::wire
