// The optional part of a link: copying straight between two processes' memory.
//
// Of a message, the receiver reads pieces from the front and the sender writes pieces from the
// back, each after claiming its piece. The receiver can finish alone. window.h has the one-sided
// counterparts.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/immovable.h"
#include "memory/local_region.h"
#include "memory/region_descriptor.h"
#include "memory/registration_cache.h"
#include "rail/window.h"
#include "wire/frame.h"

namespace polyrail::rail {

enum class Step : std::uint8_t {
  copied,     // one piece; there may be more
  waiting,    // for the other side, which wakes a sleeper
  finished,   // for a receiver, the payload is whole; a sender has no more to give
  refused,    // the kernel will not copy; the payload has to travel as chunks
  withdrawn,  // the sender stopped it
};

// One side's part in one transfer. It may outlive its link.
class DirectCopy : Immovable {
 public:
  virtual ~DirectCopy() = default;

  virtual Step advance() = 0;
  // Lets no further piece be claimed. False if the payload was whole already.
  virtual bool stop() noexcept = 0;
};

// Keep it until the receiver has answered, since it holds the slot that the receiver looks at.
class DirectSend : public DirectCopy {
 public:
  // Makes advance() help. False if the destination is impossible.
  virtual bool join(const wire::Destination& destination, const wire::RailKey& key) = 0;
};

class DirectReceive : public DirectCopy {
 public:
  [[nodiscard]] virtual wire::Destination destination() const = 0;
  // After stop(): whether the sender can no longer write to the buffer.
  [[nodiscard]] virtual bool quiet() noexcept = 0;
};

// Measures a transfer for as long as it exists.
class Stopwatch : Immovable {
 public:
  virtual ~Stopwatch() = default;
};

struct Acceptance {
  std::unique_ptr<DirectReceive> copy{};  // null: pull chunks instead
  std::unique_ptr<Stopwatch> stopwatch{};
  bool refused = false;  // a quicker method should have worked
};

// How the peer could reach a buffer of ours, and what it would cost us to let it.
struct Terms {
  Reach reach{};
  Cost registration{};
};

// Keep it for as long as the peer may write to the buffer.
struct Loan {
  wire::RailKey key{};  // none if the method needs none, or the buffer could not be registered
  memory::Registration registration{};
};

class DirectPath : Immovable {
 public:
  virtual Terms terms(ConstBytes buffer, Access access) = 0;
  virtual Loan lend(ConstBytes buffer, Access access, Method method) = 0;
  // For people, after any refusal. Empty if it is only that the peer has gone.
  [[nodiscard]] virtual std::string why_refused() const = 0;
  // Whether a setting of the peer's rules direct copies out.
  [[nodiscard]] virtual bool peer_declines() const noexcept = 0;

  // Messages.

  // Null, with `offer` untouched, if this payload has to travel as chunks.
  virtual std::unique_ptr<DirectSend> offer(ConstBytes source, wire::Offer& offer) = 0;
  virtual Acceptance accept(const wire::Offer& offer, const wire::RailKey& key,
                            Bytes destination) = 0;

  // One-sided transfers. Each gives null where it cannot be had.

  // Lets the peer open windows on our regions, once it has the next frame that we send.
  virtual void admit() = 0;
  // The region's key as this peer should have it, with any pins that its copies need.
  virtual std::vector<std::byte> key_for(memory::LocalRegion& region) { return region.key; }
  virtual std::unique_ptr<Window> open(const memory::RegionDescriptor& descriptor) = 0;
  // What stands for the reach of a window that open() did not give.
  [[nodiscard]] virtual Reach reach_without_window() const noexcept = 0;
  virtual std::unique_ptr<CopyOwner> own_copy(std::uint64_t pieces) = 0;
  virtual std::unique_ptr<CopyHelper> help_copy(wire::Ticket ticket, std::uint64_t pieces,
                                                std::span<const wire::Place> places) = 0;

 protected:
  ~DirectPath() = default;
};

}  // namespace polyrail::rail
