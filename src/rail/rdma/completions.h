// Completion queues, and the descriptor on which a thread sleeps for them.
#pragma once

#include <span>

#include "os/fork.h"
#include "rail/rdma/nic.h"

namespace polyrail::rail::rdma {

class CompletionChannel : Immovable {
 public:
  // Throws Error.
  explicit CompletionChannel(const Nic& nic);

  // Readable from the next completion of an armed queue, until clear().
  [[nodiscard]] int descriptor() const noexcept { return channel_->fd; }
  void clear() noexcept;

 private:
  friend class CompletionQueue;

  const Nic& nic_;
  Owner<ibv_comp_channel> channel_;
  os::ClosedInChildren closed_in_children_;
};

class CompletionQueue : Immovable {
 public:
  // Throws Error.
  CompletionQueue(const CompletionChannel& channel, std::size_t entries);

  [[nodiscard]] ibv_cq* get() const noexcept { return queue_.get(); }
  // Returns how many there were, or a negative number if the queue has failed.
  [[nodiscard]] int poll(std::span<ibv_wc> found) const noexcept {
    return ibv_poll_cq(get(), static_cast<int>(found.size()), found.data());
  }
  // Returns false if the device cannot wake a sleeper. Poll once more before sleeping.
  [[nodiscard]] bool arm() noexcept;

 private:
  friend class CompletionChannel;

  Owner<ibv_cq> queue_;
  bool armed_ = false;
};

}  // namespace polyrail::rail::rdma
