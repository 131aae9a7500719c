// Turns a completion into an entry and a count. It is inline so that a reader's loop writes the
// entry straight into its array. delivery.cpp has the rare cases.
#pragma once

#include "endpoint.h"

namespace polyrail::fi {

template <typename Push>
[[gnu::always_inline]] inline void Endpoint::deliver(const Completion& completion,
                                                     Push push) noexcept {
  if (completion.context == nullptr) [[unlikely]] {
    return completion.operation == Operation::loss ? report_loss(completion)
                                                   : report_remote_data(completion);
  }
  Pending& operation = *static_cast<Pending*>(completion.context);
  if (operation.ending == Pending::Ending::plain) [[likely]] {
    operations.release(operation);  // its fields last until the next posting
  } else if (end_specially(operation, completion)) {
    return;
  }

  const Status status = completion.status;
  if (operation.reported || status != Status::ok) [[likely]] {
    push(operation, status, [&]() __attribute__((always_inline)) {
      const bool received = completion.operation == Operation::receive;
      Entry entry{.fields = {.op_context = operation.context,
                             .flags = operation.flags,
                             .len = completion.bytes,
                             .buf = completion.buffer,
                             .data = completion.data,
                             .tag = completion.tag},
                  .source = received ? source_of(completion.peer) : FI_ADDR_NOTAVAIL,
                  .status = status};
      if (completion.has_data && received) entry.fields.flags |= FI_REMOTE_CQ_DATA;
      if (status == Status::truncated) entry.overflow = completion.message_bytes - completion.bytes;
      return entry;
    });
  } else if (completion.operation == Operation::send) {
    peers.count_silent_send(completion.peer);
  }
  if (counted) [[unlikely]]
    count(operation, completion.status);
}

}  // namespace polyrail::fi
