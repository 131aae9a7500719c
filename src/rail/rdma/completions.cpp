#include "rail/rdma/completions.h"

namespace polyrail::rail::rdma {

CompletionChannel::CompletionChannel(const Nic& nic)
    : nic_(nic),
      channel_(own(call_opening(library().create_channel, nic.context()),
                   "cannot make a completion channel")),
      closed_in_children_(descriptor()) {
  make_non_blocking(descriptor());
}

// Each is acknowledged at once, since destroying its queue waits for that.
void CompletionChannel::clear() noexcept {
  ibv_cq* queue = nullptr;
  void* owner = nullptr;
  while (library().get_cq_event(channel_.get(), &queue, &owner) == 0) {
    static_cast<CompletionQueue*>(owner)->armed_ = false;
    library().ack_cq_events(queue, 1);
  }
}

CompletionQueue::CompletionQueue(const CompletionChannel& channel, std::size_t entries) {
  const auto create = [&](ibv_comp_channel* to) {
    return library().create_cq(channel.nic_.context(), static_cast<int>(entries), this, to, 0);
  };
  ibv_cq* made = create(channel.channel_.get());
  if (made == nullptr && errno == EOPNOTSUPP) made = create(nullptr);
  queue_ = own(made, "cannot make a completion queue");
}

bool CompletionQueue::arm() noexcept {
  if (!armed_) armed_ = queue_->channel != nullptr && ibv_req_notify_cq(get(), 0) == 0;
  return armed_;
}

}  // namespace polyrail::rail::rdma
