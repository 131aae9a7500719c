// The optional part of a link: copying straight between two processes' memory.
//
// The rail says which methods reach a buffer, and makes the copies. The engine decides what is
// copied when, and claims.h shares the pieces out between the two sides.
#pragma once

#include <polyrail/operation.h>

#include <memory>
#include <string>
#include <vector>

#include "base/immovable.h"
#include "memory/local_region.h"
#include "memory/region_descriptor.h"
#include "memory/registration_cache.h"
#include "rail/claims.h"
#include "rail/window.h"
#include "wire/frame.h"

namespace polyrail::rail {

// Measures a transfer for as long as it exists.
class Stopwatch : Immovable {
 public:
  virtual ~Stopwatch() = default;
};

// Which of its two ways a link wants a transfer to take.
struct Choice {
  bool takes_ring = false;                 // else the transfer is to be copied directly
  std::unique_ptr<Stopwatch> stopwatch{};  // to be kept for as long as the transfer lasts
};

// How a receiver takes the payload that it is offered.
struct Acceptance {
  std::unique_ptr<PeerMemory> source{};  // If this is null, the receiver pulls chunks.
  std::unique_ptr<Stopwatch> stopwatch{};
  bool refused = false;  // A quicker method should have worked.
};

// How the peer could reach a buffer of ours, and what it would cost us to let it.
struct Terms {
  Reach reach{};
  Cost registration{};
  bool migrates = false;  // The buffer is managed memory, which no direct copy may touch.
};

// Lets the peer reach a buffer of ours. Keep the loan for as long as the peer may touch the buffer.
struct Loan {
  wire::RailKey key{};  // There is none if the method needs none, or registration failed.
  memory::Registration registration{};
};

class DirectPath : Immovable {
 public:
  // Our memory, for the peer to copy with.

  virtual Terms terms(ConstBytes buffer, Access access) = 0;
  virtual Loan lend(ConstBytes buffer, Access access, Method method) = 0;
  // Gives the region's key as this peer should have it, with any pins that its copies need. The
  // peer can open windows on our regions once it has the next frame that we send.
  virtual std::vector<std::byte> share(memory::LocalRegion& region) = 0;

  // The peer's memory, for us to copy with.

  // Reaches buffers that the peer has lent. The result's method may be `none`.
  virtual std::unique_ptr<PeerMemory> reach(std::span<const wire::Place> places) = 0;
  // Reaches the payload of a message, unless the link's own buffers measure faster at this length.
  virtual Acceptance accept(std::uint64_t address, std::uint64_t length,
                            const wire::RailKey& key) = 0;
  // Chooses between attach and the ring for a read or a write.
  virtual Choice choose(Direction /*direction*/, std::uint64_t /*length*/,
                        std::uint64_t /*pieces*/) {
    return {};
  }
  // Returns whether the peer's application has stopped polling, or sleeps.
  [[nodiscard]] virtual bool is_away() const noexcept { return false; }
  // Gives null if the region's key cannot be checked from here.
  virtual std::unique_ptr<Window> open(const memory::RegionDescriptor& descriptor) = 0;

  // Explains any refusal to people. The text is empty if the peer has merely gone.
  [[nodiscard]] virtual std::string why_refused() const = 0;

  Reach without_window;  // stands for the reach of a region that open() gave no window for

 protected:
  ~DirectPath() = default;
};

}  // namespace polyrail::rail
