// The optional part of a link for one-sided transfers: copying straight to and from a peer's
// region, with or without its help. All of these may outlive their link.
#pragma once

#include <cstdint>
#include <span>

#include "base/cost.h"
#include "base/immovable.h"
#include "base/scattered.h"
#include "memory/atomics.h"
#include "wire/one_sided.h"

namespace polyrail::rail {

// Quickest first.
enum class Method : std::uint8_t { mapped, attach, knem, none };

// How some memory can be reached from the link's other end.
struct Reach {
  Method method = Method::none;
  Cost cost{};
  bool forced = false;   // a setting asks for it, whatever it costs
  bool refused = false;  // a quicker method should have worked
  Cost forgone{};        // what that would have cost
};

// A stretch of our memory, and its counterpart in one place of the peer's.
struct Stretch {
  std::byte* local = nullptr;
  std::uint64_t remote = 0;  // an address there
  std::size_t length = 0;
  std::size_t place = 0;
};

// The most in one call.
inline constexpr std::size_t max_stretches = 512;

enum class Direction : std::uint8_t { out, in };

// What holds for all stretches of a transfer.
struct CopyMode {
  Direction direction{};
  CacheHint cache_hint = CacheHint::warm;
};

enum class CopyResult : std::uint8_t {
  done,
  stale,    // the key is no longer good; what was read means nothing
  shut,     // the peer has closed the link, or has gone
  refused,  // the kernel will not copy; some of it may have moved
};

// A peer's region. The caller has checked rights and bounds against its key.
class Window : Immovable {
 public:
  virtual ~Window() = default;

  // Of its slowest buffer.
  [[nodiscard]] virtual const Reach& reach() const noexcept = 0;
  // Whether the key is good, and the link open.
  [[nodiscard]] virtual bool current() const noexcept = 0;

  // The region's revocation waits for each of these that changes it.
  virtual CopyResult copy(CopyMode mode, std::span<const Stretch> stretches) noexcept = 0;
  // Only if the method is `mapped`. `values.local` is not used.
  virtual CopyResult apply(memory::Arithmetic arithmetic, const Stretch& values,
                           memory::Operands& operands) noexcept = 0;
  virtual CopyResult count(wire::Verb verb) noexcept = 0;
};

// The initiator's side of a transfer in which the target may help. It takes pieces from the front,
// and can finish alone.
class CopyOwner : Immovable {
 public:
  static constexpr std::uint64_t most_pieces = (1U << 19U) - 1;

  virtual ~CopyOwner() = default;

  [[nodiscard]] virtual wire::Ticket ticket() const noexcept = 0;
  // Takes the next piece. False if there is none now; one that the helper fails may come back.
  virtual bool claim() noexcept = 0;
  // Whether the helper has finished all that we did not claim. It wakes a sleeper when it has.
  [[nodiscard]] virtual bool whole() const noexcept = 0;
  // Lets the helper claim no more.
  virtual void halt() noexcept = 0;
  // After halt(): whether the helper has stopped copying.
  [[nodiscard]] virtual bool quiet() const noexcept = 0;
};

// The target's side of it, which takes pieces from the back.
class CopyHelper : Immovable {
 public:
  virtual ~CopyHelper() = default;

  // False once there will be no more. Otherwise finish() has to follow.
  virtual bool claim() noexcept = 0;
  // To or from the initiator's memory.
  virtual bool copy(CopyMode mode, std::span<const Stretch> stretches) noexcept = 0;
  virtual void finish(bool copied) noexcept = 0;
};

}  // namespace polyrail::rail
