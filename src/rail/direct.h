// The optional part of a link: copying straight between two processes' buffers.
//
// The receiver reads pieces from the front and the sender writes pieces from the back, each after
// claiming its piece. The receiver can finish alone.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>
#include <memory>

#include "base/pinned.h"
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
class DirectCopy : Pinned {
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
  virtual bool join(const wire::Destination& destination) = 0;
};

class DirectReceive : public DirectCopy {
 public:
  [[nodiscard]] virtual wire::Destination destination() const = 0;
  // After stop(): whether the sender can no longer write to the buffer.
  [[nodiscard]] virtual bool quiet() noexcept = 0;
};

// Measures a transfer for as long as it exists.
class Stopwatch : Pinned {
 public:
  virtual ~Stopwatch() = default;
};

struct Acceptance {
  std::unique_ptr<DirectReceive> copy;  // null: pull chunks instead
  std::unique_ptr<Stopwatch> stopwatch;
};

class DirectPath {
 public:
  // Null, with `offer` untouched, if this payload has to travel as chunks.
  virtual std::unique_ptr<DirectSend> offer(ConstBytes source, wire::Offer& offer) = 0;
  virtual Acceptance accept(const wire::Offer& offer, Bytes destination) = 0;
  // A receive that gave Step::refused is being pulled instead.
  virtual void tell_of_fallback() = 0;

 protected:
  ~DirectPath() = default;
};

}  // namespace polyrail::rail
