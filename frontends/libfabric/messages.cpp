// Messages, tagged or not. The calls for one buffer go straight down; lists and flags take the
// general way.
#include <optional>

#include "buffers.h"
#include "endpoint.h"
#include "offer.h"
#include "probing.h"
#include "transfers.h"

namespace polyrail::fi {
namespace {

using Data = std::optional<std::uint64_t>;

constexpr std::uint64_t send_flags = transmit_defaults | FI_REMOTE_CQ_DATA | FI_MORE;
// FI_REMOTE_CQ_DATA means nothing to a receive, but MPICH 3 passes it.
constexpr std::uint64_t any_receive_flags =
    (receive_defaults & ~FI_MULTI_RECV) | FI_MORE | FI_REMOTE_CQ_DATA;
constexpr std::uint64_t probe_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;

constexpr std::uint64_t kind_of(Tag tag) { return tag.tagged() ? FI_TAGGED : FI_MSG; }

// Passes the gate of the domain's lock, unless the route is not express or `suits` says no.
template <typename Suits>
[[gnu::always_inline]] inline bool enter_express(Lock& lock, const Route& route,
                                                 Suits suits) noexcept {
  if (!lock.try_enter()) [[unlikely]]
    return false;
  if (route.express && suits()) [[likely]]
    return true;
  lock.leave();
  return false;
}

[[gnu::noinline]] ssize_t send_list(fid_ep* handle, const iovec* list, std::size_t count,
                                    fi_addr_t to, Tag tag, Data data, void* context,
                                    std::uint64_t flags) noexcept {
  if ((flags & ~send_flags) != 0) return refuse_flags(flags & ~send_flags);
  Endpoint& endpoint = Endpoint::of(handle);
  const Guard guard(endpoint.lock);
  return endpoint.post(endpoint.sends, FI_SEND | kind_of(tag), context, flags, [&](Pending& ours) {
    const std::span parts = list_at(list, count);
    const Peer peer = endpoint.peers.peer_at(to);
    const SendOptions options{.context = &ours,
                              .data = data.value_or(0),
                              .has_data = data.has_value(),
                              .level = level_for(flags),
                              .more = (flags & FI_MORE) != 0,
                              .memory = endpoint.memory};
    if ((flags & FI_INJECT) != 0) {
      return endpoint.native.send(peer, tag, endpoint.keep_copy(ours, parts), options);
    }
    if (count <= 1) return endpoint.native.send(peer, tag, only_part(parts), options);
    return endpoint.native.send_parts(peer, tag, spans_of<ConstBytes>(parts), options);
  });
}

[[gnu::noinline]] ssize_t send_one(fid_ep* handle, iovec part, fi_addr_t to, Tag tag, Data data,
                                   void* context) noexcept {
  return send_list(handle, &part, 1, to, tag, data, context, Endpoint::of(handle).transmit_flags);
}

[[gnu::always_inline]] inline ssize_t send(fid_ep* handle, const void* buffer, std::size_t size,
                                           fi_addr_t to, Tag tag, Data data,
                                           void* context) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  const iovec part = part_at(buffer, size);
  Lock& lock = endpoint.lock;
  const auto suits = [&] { return endpoint.operations.has_spare(); };
  if (!enter_express(lock, endpoint.sends, suits)) [[unlikely]]
    return send_one(handle, part, to, tag, data, context);
  Pending& ours = endpoint.operations.describe_spare(context, FI_SEND | kind_of(tag), true, true);
  const Request request = endpoint.native.send(endpoint.peers.peer_at(to), tag, bytes_of(part),
                                               {.context = &ours,
                                                .data = data.value_or(0),
                                                .has_data = data.has_value(),
                                                .level = endpoint.level,
                                                .memory = endpoint.memory});
  return lock.leave_with(endpoint.posted(request));
}

[[gnu::always_inline]] inline ssize_t try_injection(Endpoint& endpoint, iovec part, fi_addr_t to,
                                                    Tag tag, Data data) noexcept {
  const Peer peer = endpoint.peers.peer_at(to);
  const Status status = endpoint.native.inject(
      peer, tag, bytes_of(part),
      {.data = data.value_or(0), .has_data = data.has_value(), .memory = endpoint.memory});
  if (status == Status::ok) [[likely]] {
    endpoint.peers.count_silent_send(peer);
    return 0;
  }
  return part.iov_len > max_inject_bytes ? refuse(FI_EMSGSIZE, "the message is over inject_size")
                                         : endpoint.refuse_post(status);
}

[[gnu::noinline]] ssize_t inject_any(Endpoint& endpoint, iovec part, fi_addr_t to, Tag tag,
                                     Data data) noexcept {
  const Guard guard(endpoint.lock);
  if (!endpoint.sends.open) return endpoint.prepare(endpoint.sends);
  const ssize_t result = try_injection(endpoint, part, to, tag, data);
  if (result == 0 && endpoint.sends.counter) endpoint.sends.counter->count(true);
  return result;
}

[[gnu::always_inline]] inline ssize_t inject(fid_ep* handle, const void* buffer, std::size_t size,
                                             fi_addr_t to, Tag tag, Data data) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  Lock& lock = endpoint.lock;
  if (!enter_express(lock, endpoint.sends, [] { return true; })) [[unlikely]]
    return inject_any(endpoint, part_at(buffer, size), to, tag, data);
  return lock.leave_with(try_injection(endpoint, part_at(buffer, size), to, tag, data));
}

[[gnu::always_inline]] inline Peer source_at(const Endpoint& endpoint, fi_addr_t from) noexcept {
  const bool directed = from != FI_ADDR_UNSPEC && (endpoint.capabilities & FI_DIRECTED_RECV) != 0;
  return directed ? endpoint.peers.peer_at(from) : any_peer;
}

[[gnu::noinline]] ssize_t receive_list(fid_ep* handle, const iovec* list, std::size_t count,
                                       fi_addr_t from, Tag tag, std::uint64_t ignore, void* context,
                                       std::uint64_t flags) noexcept {
  const std::uint64_t known = any_receive_flags | (tag.tagged() ? 0 : FI_MULTI_RECV);
  if ((flags & ~known) != 0) return refuse_flags(flags & ~known);
  Endpoint& endpoint = Endpoint::of(handle);
  const Guard guard(endpoint.lock);
  const std::uint64_t kind = FI_RECV | kind_of(tag) | (flags & FI_MULTI_RECV);
  return endpoint.post(endpoint.receives, kind, context, flags, [&](Pending& ours) {
    const std::span parts = list_at(list, count);
    const Peer peer = source_at(endpoint, from);
    const ReceiveOptions options{.context = &ours, .ignore = ignore, .memory = endpoint.memory};
    if ((flags & FI_MULTI_RECV) != 0) {
      require(count == 1, FI_EINVAL, "FI_MULTI_RECV takes one buffer");
      ours.plain = false;
      return endpoint.native.receive_many(peer, tag, only_part(parts), endpoint.min_multi_receive,
                                          options);
    }
    if (count <= 1) return endpoint.native.receive(peer, tag, only_part(parts), options);
    return endpoint.native.receive_parts(peer, tag, spans_of<Bytes>(parts), options);
  });
}

[[gnu::noinline]] ssize_t receive_defaulted(fid_ep* handle, const iovec* list, std::size_t count,
                                            fi_addr_t from, Tag tag, std::uint64_t ignore,
                                            void* context) noexcept {
  const std::uint64_t flags = Endpoint::of(handle).receive_flags;
  return receive_list(handle, list, count, from, tag, ignore, context,
                      tag.tagged() ? flags & ~FI_MULTI_RECV : flags);
}

[[gnu::always_inline]] inline ssize_t receive(fid_ep* handle, void* buffer, std::size_t size,
                                              fi_addr_t from, Tag tag, std::uint64_t ignore,
                                              void* context) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  Lock& lock = endpoint.lock;
  const auto suits = [&] {
    return endpoint.operations.has_spare() &&
           (tag.tagged() || (endpoint.receive_flags & FI_MULTI_RECV) == 0);
  };
  if (!enter_express(lock, endpoint.receives, suits)) [[unlikely]] {
    const iovec part = part_at(buffer, size);
    return receive_defaulted(handle, &part, 1, from, tag, ignore, context);
  }
  Pending& ours = endpoint.operations.describe_spare(context, FI_RECV | kind_of(tag), true, true);
  const Request request =
      endpoint.native.receive(source_at(endpoint, from), tag, bytes_of(part_at(buffer, size)),
                              {.context = &ours, .ignore = ignore, .memory = endpoint.memory});
  return lock.leave_with(endpoint.posted(request));
}

Data data_if(std::uint64_t flags, std::uint64_t data) noexcept {
  return (flags & FI_REMOTE_CQ_DATA) != 0 ? Data(data) : std::nullopt;
}

ssize_t receive_tagged(fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) noexcept {
  if (message == nullptr) return refuse_null_message();
  if ((flags & probe_flags) == 0) {
    return receive_list(handle, message->msg_iov, message->iov_count, message->addr, message->tag,
                        message->ignore, message->context, flags);
  }
  constexpr std::uint64_t known = any_receive_flags | probe_flags;
  if ((flags & ~known) != 0) return refuse_flags(flags & ~known);
  Endpoint& endpoint = Endpoint::of(handle);
  const Guard guard(endpoint.lock);
  return probe(endpoint, source_at(endpoint, message->addr), *message, flags);
}

}  // namespace

fi_ops_msg message_calls{
    .size = sizeof(fi_ops_msg),
    .recv =
        [](fid_ep* handle, void* buffer, std::size_t size, void*, fi_addr_t from,
           void* context) noexcept {
          return receive(handle, buffer, size, from, untagged, 0, context);
        },
    .recvv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t from,
           void* context) noexcept {
          return receive_defaulted(handle, list, count, from, untagged, 0, context);
        },
    .recvmsg =
        [](fid_ep* handle, const fi_msg* message, std::uint64_t flags) noexcept {
          if (message == nullptr) return refuse_null_message();
          return receive_list(handle, message->msg_iov, message->iov_count, message->addr, untagged,
                              0, message->context, flags);
        },
    .send =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, fi_addr_t to,
           void* context) noexcept {
          return send(handle, buffer, size, to, untagged, {}, context);
        },
    .sendv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t to,
           void* context) noexcept {
          return send_list(handle, list, count, to, untagged, {}, context,
                           Endpoint::of(handle).transmit_flags);
        },
    .sendmsg =
        [](fid_ep* handle, const fi_msg* message, std::uint64_t flags) noexcept {
          if (message == nullptr) return refuse_null_message();
          return send_list(handle, message->msg_iov, message->iov_count, message->addr, untagged,
                           data_if(flags, message->data), message->context, flags);
        },
    .inject = [](fid_ep* handle, const void* buffer, std::size_t size,
                 fi_addr_t to) noexcept { return inject(handle, buffer, size, to, untagged, {}); },
    .senddata =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, std::uint64_t data,
           fi_addr_t to, void* context) noexcept {
          return send(handle, buffer, size, to, untagged, data, context);
        },
    .injectdata =
        [](fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data,
           fi_addr_t to) noexcept { return inject(handle, buffer, size, to, untagged, data); }};

fi_ops_tagged tagged_calls{
    .size = sizeof(fi_ops_tagged),
    .recv =
        [](fid_ep* handle, void* buffer, std::size_t size, void*, fi_addr_t from, std::uint64_t tag,
           std::uint64_t ignore, void* context) noexcept {
          return receive(handle, buffer, size, from, tag, ignore, context);
        },
    .recvv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t from,
           std::uint64_t tag, std::uint64_t ignore, void* context) noexcept {
          return receive_defaulted(handle, list, count, from, tag, ignore, context);
        },
    .recvmsg = receive_tagged,
    .send = [](fid_ep* handle, const void* buffer, std::size_t size, void*, fi_addr_t to,
               std::uint64_t tag,
               void* context) noexcept { return send(handle, buffer, size, to, tag, {}, context); },
    .sendv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t to,
           std::uint64_t tag, void* context) noexcept {
          return send_list(handle, list, count, to, tag, {}, context,
                           Endpoint::of(handle).transmit_flags);
        },
    .sendmsg =
        [](fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) noexcept {
          if (message == nullptr) return refuse_null_message();
          return send_list(handle, message->msg_iov, message->iov_count, message->addr,
                           message->tag, data_if(flags, message->data), message->context, flags);
        },
    .inject = [](fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t to,
                 std::uint64_t tag) noexcept { return inject(handle, buffer, size, to, tag, {}); },
    .senddata =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, std::uint64_t data,
           fi_addr_t to, std::uint64_t tag,
           void* context) noexcept { return send(handle, buffer, size, to, tag, data, context); },
    .injectdata =
        [](fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data, fi_addr_t to,
           std::uint64_t tag) noexcept { return inject(handle, buffer, size, to, tag, data); }};

}  // namespace polyrail::fi
