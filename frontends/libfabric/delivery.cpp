// Turns an endpoint's completions into entries and counts. The common case takes a shorter way, in
// completion_queue.cpp.
#include <algorithm>

#include "endpoint.h"

namespace polyrail::fi {
namespace {

void scatter(Pending::Scratch& scratch, bool succeeded) noexcept {
  const std::byte* next = scratch.bytes.data();
  for (const Bytes part : succeeded ? std::span(scratch.scatter_to) : std::span<Bytes>()) {
    std::copy_n(next, part.size(), part.begin());
    next += part.size();
  }
  scratch.scatter_to.clear();
}

}  // namespace

void Endpoint::progress() noexcept {
  for (const Route* const route : {&sends, &receives}) {
    if (route->queue && route->queue->is_full()) return;
  }
  for (const Completion& completion : poll(polled_.size())) deliver(completion);
}

fi_addr_t Endpoint::source_of(const Completion& completion) const noexcept {
  const bool incoming =
      completion.operation == Operation::receive || completion.operation == Operation::notification;
  return incoming && (capabilities & FI_SOURCE) != 0 ? peers.address_of(completion.peer)
                                                     : FI_ADDR_NOTAVAIL;
}

const Route& Endpoint::route_of(const Pending& operation) const noexcept {
  if ((operation.flags & FI_RECV) != 0) return receives;
  if ((operation.flags & FI_SEND) != 0) return sends;
  return (operation.flags & FI_READ) != 0 ? reads : writes;
}

// The library does not say which messages they were, so each is reported that may have been a
// silent send. A peer that has been sent none never causes an entry without a context.
void Endpoint::report_loss(const Completion& loss) noexcept {
  Entry entry{.source = peers.address_of(loss.peer), .status = loss.status};
  entry.fields.flags = FI_SEND;
  for (std::uint64_t left = peers.take_silent_sends(loss.peer, loss.data); left != 0; --left) {
    sends.queue->push(entry);
  }
}

void Endpoint::deliver(const Completion& completion) noexcept {
  if (completion.operation == Operation::loss) return report_loss(completion);
  if (completion.operation == Operation::notification) {
    if (!receives.queue) return;
    Entry entry{.source = source_of(completion)};
    entry.fields.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    entry.fields.len = completion.bytes;
    entry.fields.data = completion.data;
    return receives.queue->push(entry);
  }
  Pending& operation = *static_cast<Pending*>(completion.context);
  // Any completion frees the buffer in libfabric, so this one has to wait for Operation::quiet,
  // which must not pass for a success.
  if (completion.status == Status::unfenced) {
    operation.plain = false;
    return;
  }

  const bool cut_short =
      completion.operation == Operation::quiet && completion.status == Status::ok;
  Entry entry{.fields = fields_of(operation, completion),
              .source = source_of(completion),
              .status = cut_short ? Status::cancelled : completion.status};
  const bool succeeded = entry.status == Status::ok;
  if (entry.status == Status::truncated)
    entry.overflow = completion.message_bytes - completion.bytes;
  if (operation.scratch) scatter(*operation.scratch, succeeded);

  // A multi-receive buffer's own entry comes last, is always written, and is no message.
  const bool released = completion.operation == Operation::release;
  if (!released) entry.fields.flags &= ~FI_MULTI_RECV;
  if (released) entry.fields.len = 0;
  if (released && succeeded) entry.fields.flags = FI_MULTI_RECV;

  const Route& route = route_of(operation);
  if (operation.reported || released || !succeeded) {
    route.queue->push(entry);
  } else if (completion.operation == Operation::send) {
    peers.count_silent_send(completion.peer);
  }
  if (route.counter && !(released && succeeded)) route.counter->count(succeeded);
  if (released || (operation.flags & FI_MULTI_RECV) == 0) operations.release(operation);
}

}  // namespace polyrail::fi
