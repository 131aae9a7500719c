// The delivery of rare completions, and of those that nobody is reading.
#include "delivery.h"

#include "base/bytes.h"

namespace polyrail::fi {

const Route& Endpoint::route_of(const Pending& operation) const noexcept {
  if ((operation.flags & FI_RECV) != 0) return receives;
  if ((operation.flags & FI_SEND) != 0) return sends;
  return (operation.flags & FI_READ) != 0 ? reads : writes;
}

[[gnu::noinline]] void Endpoint::count(const Pending& operation, Status status) noexcept {
  if (const Route& route = route_of(operation); route.counter)
    route.counter->count(status == Status::ok);
}

// The library does not say which messages were lost, so each is reported that may have been a
// silent send. A peer that has been sent none never causes an entry without a context.
[[gnu::noinline]] void Endpoint::report_loss(const Completion& loss) noexcept {
  Entry entry{.source = peers.address_of(loss.peer), .status = loss.status};
  entry.fields.flags = FI_SEND;
  for (std::uint64_t left = peers.take_silent_sends(loss.peer, loss.data); left != 0; --left) {
    sends.queue->push(entry);
  }
}

[[gnu::noinline]] void Endpoint::report_remote_data(const Completion& notification) noexcept {
  if (!receives.queue) return;
  Entry entry{.source = source_of(notification.peer)};
  entry.fields.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
  entry.fields.len = notification.bytes;
  entry.fields.data = notification.data;
  receives.queue->push(entry);
}

// Gives true if the completion needs nothing more. A multi-receive buffer's own entry comes last,
// is always written, and is no message.
[[gnu::noinline]] bool Endpoint::end_specially(Pending& operation,
                                               const Completion& completion) noexcept {
  const bool succeeded = completion.status == Status::ok;
  if (operation.ending == Pending::Ending::scatter) {
    if (succeeded) scatter(operation.scratch->scatter_to, operation.scratch->bytes.data());
    operations.release(operation);
  }
  if (completion.operation != Operation::release) return false;
  receives.queue->push({.fields = {.op_context = operation.context,
                                   .flags = FI_MULTI_RECV | (succeeded ? 0 : operation.flags),
                                   .len = 0,
                                   .buf = completion.buffer,
                                   .data = completion.data,
                                   .tag = completion.tag},
                        .status = completion.status});
  if (!succeeded) count(operation, completion.status);
  operations.release(operation);
  return true;
}

void Endpoint::progress() noexcept {
  for (const Route* const route : {&sends, &receives}) {
    if (route->queue && route->queue->is_full()) return;
  }
  for (const Completion& completion : poll(polled_.size())) {
    deliver(completion, [&](const Pending& operation, Status, auto make) {
      route_of(operation).queue->push(make());
    });
  }
}

}  // namespace polyrail::fi
