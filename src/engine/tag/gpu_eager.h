// A small message with GPU memory on either side. It travels as one from host memory does, and the
// copies at both ends are merged with those of other messages.
#pragma once

#include "engine/bulk/gpu_waiting.h"

namespace polyrail::engine {

// Readies the first send of a backlog. Gives ok if it can leave, busy, or its failure. A send that
// can be eager has then become one from host memory.
Status prepare_gpu_send(Engine& engine, Channel& channel, Op& send) noexcept;

// Completes a receive, now or later, that is in no list and describes its small message.
void fill_gpu_receive(Engine& engine, Op& receive, const std::byte* payload) noexcept;
// Gives busy while such a receive waits, ok once it has completed, or its failure.
Status fill_when_ready(Engine& engine, Op& receive) noexcept;
// Completes such a receive unless its stream holds it up, since its sender counts the message as
// delivered. Returns whether it did. It takes any matched receive.
bool fill_at_once(Engine& engine, Op& receive) noexcept;

// Fills such receives at once. While it exists, a small send waits for its copy in its own turn.
class HurryingGpuMessages : Immovable {
 public:
  explicit HurryingGpuMessages(Engine& engine) noexcept;
  ~HurryingGpuMessages();

 private:
  Engine& engine_;
};

}  // namespace polyrail::engine
