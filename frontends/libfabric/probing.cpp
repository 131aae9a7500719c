#include "probing.h"

#include <cstring>

#include "buffers.h"

namespace polyrail::fi {
namespace {

constexpr std::uint64_t tagged_receive = FI_RECV | FI_TAGGED;

// Between the two calls, a claim is kept in the fi_context that both must be given.
void store_claim(void* context, Claim claim) noexcept {
  std::memcpy(context, &claim, sizeof claim);
}

Claim load_claim(const void* context) noexcept {
  Claim claim = Claim::none;
  std::memcpy(&claim, context, sizeof claim);
  return claim;
}

// The entry is the answer, so it is written even where completion is selective.
ssize_t peek(Endpoint& endpoint, Peer from, const fi_msg_tagged& message, std::uint64_t flags) {
  const Message found = endpoint.native.peek(
      from, message.tag, {.ignore = message.ignore, .claim = (flags & ~FI_PEEK) != 0});
  if (found.status == Status::unknown_peer) return endpoint.refuse_post(found.status);
  if (found && (flags & FI_DISCARD) != 0) endpoint.native.discard(found.claim);
  if (found && (flags & FI_CLAIM) != 0) {
    store_claim(message.context, found.claim);
    ++endpoint.peers.claims;
  }
  endpoint.receives.queue->push(
      {.fields = {.op_context = message.context,
                  .flags = tagged_receive | (found.has_data ? FI_REMOTE_CQ_DATA : 0),
                  .len = found.bytes,
                  .buf = nullptr,
                  .data = found.data,
                  .tag = found ? found.tag : message.tag},
       .source = endpoint.source_of(found.peer),
       .status = found.status});
  return 0;
}

// `status` is that of the call that was to take the message.
void end_claim(Endpoint& endpoint, Status status) {
  require(status != Status::not_found, FI_EINVAL, "no message was claimed with this context");
  if (status == Status::ok) --endpoint.peers.claims;
}

ssize_t discard_claimed(Endpoint& endpoint, const fi_msg_tagged& message, std::uint64_t flags) {
  end_claim(endpoint, endpoint.native.discard(load_claim(message.context)));
  if (((flags | endpoint.receives.implied) & FI_COMPLETION) == 0) return 0;
  Entry entry;
  entry.fields.op_context = message.context;
  entry.fields.flags = tagged_receive;
  entry.fields.tag = message.tag;
  endpoint.receives.queue->push(entry);
  return 0;
}

ssize_t receive_claimed(Endpoint& endpoint, const fi_msg_tagged& message, std::uint64_t flags) {
  const auto start = [&](Pending& ours) {
    const std::span parts = list_at(message.msg_iov, message.iov_count);
    const Claim claim = load_claim(message.context);
    const ReceiveOptions options{.context = &ours, .memory = endpoint.memory};
    const Request request =
        parts.size() <= 1 ? endpoint.native.receive(claim, only_part(parts), options)
                          : endpoint.native.receive_parts(claim, spans_of<Bytes>(parts), options);
    end_claim(endpoint, request.status);
    return request;
  };
  return endpoint.post(endpoint.receives, tagged_receive, message.context, flags, start);
}

}  // namespace

ssize_t probe(Endpoint& endpoint, Peer from, const fi_msg_tagged& message,
              std::uint64_t flags) noexcept {
  if (!endpoint.receives.open) return endpoint.prepare(endpoint.receives);
  if (endpoint.receives.queue->is_full()) return -FI_EAGAIN;
  return guarded([&] {
    const std::uint64_t kind = flags & (FI_PEEK | FI_CLAIM | FI_DISCARD);
    require(kind != FI_DISCARD && kind != (FI_PEEK | FI_CLAIM | FI_DISCARD), FI_EBADFLAGS,
            "FI_DISCARD goes with either FI_PEEK or FI_CLAIM");
    require((kind & FI_CLAIM) == 0 || message.context != nullptr, FI_EINVAL,
            "FI_CLAIM needs an fi_context");
    if ((kind & FI_PEEK) != 0) return peek(endpoint, from, message, kind);
    return (kind & FI_DISCARD) != 0 ? discard_claimed(endpoint, message, flags)
                                    : receive_claimed(endpoint, message, flags);
  });
}

}  // namespace polyrail::fi
