// What the layer that owns an op does at each step of a transfer. The bulk layer moves payloads for
// sends, receives and both sides of one-sided operations alike, and reports to them through this.
#pragma once

#include "engine/core/roles.h"
#include "rail/direct.h"

namespace polyrail::engine {

// A step is null if the op's protocol never takes it.
struct Protocol {
  // Whether an arriving chunk may be written to the op's memory now. Null means always.
  bool (*admits_chunk)(Engine&, const Op&) = nullptr;
  // Every chunk has landed.
  void (*landed)(Engine&, Op&) = nullptr;
  // Copies at most one piece straight between the two processes.
  rail::Step (*copy_piece)(Engine&, Op&) = nullptr;
  // Goes on with an op that waits for its stream. Gives busy while it waits, ok, or its failure.
  Status (*resume_on_gpu)(Engine&, Op&) = nullptr;
  // The copies between two GPU buffers are done.
  void (*crossed)(Engine&, Op&) = nullptr;
  // Completes an op that has ended, if no peer can touch its memory any more. True if it has.
  bool (*end_if_quiet)(Engine&, Op&) noexcept = nullptr;
  // The payload cannot be moved, for this reason.
  void (*fail)(Engine&, Op&, Status) noexcept = nullptr;
};

}  // namespace polyrail::engine
