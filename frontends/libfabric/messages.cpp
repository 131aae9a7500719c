// Messages, tagged or not. All of libfabric's calls go through send(), inject() or receive(). What
// a call does not take, such as a tag, data or flags, it passes as an empty type, which costs
// nothing.
#include <bit>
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

// The buffers of a call are an iovec if it takes only one, and else a list.
struct List {
  const iovec* parts;
  std::size_t count;
};

bool is_one(iovec /*part*/) noexcept { return true; }
bool is_one(List list) noexcept { return list.count == 1 && list.parts != nullptr; }
Bytes bytes_of(List list) noexcept { return fi::bytes_of(*list.parts); }
using fi::bytes_of;
std::span<const iovec> parts_of(const iovec& part) noexcept { return {&part, 1}; }
std::span<const iovec> parts_of(List list) { return list_at(list.parts, list.count); }

// Runs `Call` under the domain's lock, once the route `Which` can take an operation.
template <auto Which, auto Call, typename... Arguments>
[[gnu::noinline]] ssize_t under_guard(Endpoint& endpoint, Arguments... arguments) noexcept {
  const Guard guard(endpoint.lock);
  const int error = endpoint.can_post(endpoint.*Which) ? 0 : endpoint.prepare(endpoint.*Which);
  return error != 0 ? error : Call(endpoint, arguments...);
}

// Does the same, but behind the gate if that is open and the route needs no preparing.
template <auto Which, auto Call, typename... Arguments>
[[gnu::always_inline]] inline ssize_t under_lock(Endpoint& endpoint,
                                                 Arguments... arguments) noexcept {
  Lock& lock = endpoint.lock;
  if (lock.enter_gate()) [[likely]] {
    if (endpoint.can_post(endpoint.*Which)) [[likely]]
      return lock.leave_gate(Call(endpoint, arguments...));
    lock.leave_gate(0);
  }
  return under_guard<Which, Call>(endpoint, arguments...);
}

// Stands for the tag of an untagged call.
struct Untagged {
  constexpr operator Tag() const noexcept { return untagged; }  // NOLINT(*-explicit-*)
};

// Stands for the endpoint's default flags, which are read under the lock.
struct Defaults {};

std::uint64_t flags_or(std::uint64_t flags, std::uint64_t /*defaults*/) noexcept { return flags; }
std::uint64_t flags_or(Defaults /*flags*/, std::uint64_t defaults) noexcept { return defaults; }

// Sends anything but one buffer that can be used where it lies.
template <typename Buffers>
[[gnu::noinline]] Request send_list(Endpoint& endpoint, Peer to, Tag tag, Buffers buffers,
                                    bool copied, const SendOptions& options) {
  const std::span parts = parts_of(buffers);
  if (parts.empty()) return endpoint.native.send(to, tag, {}, options);
  if (!copied) return endpoint.native.send_parts(to, tag, spans_of<ConstBytes>(parts), options);
  Pending& ours = *static_cast<Pending*>(options.context);
  return endpoint.native.send(to, tag, endpoint.keep_copy(ours, parts), options);
}

constexpr auto post_send = [](Endpoint& endpoint, auto buffers, fi_addr_t to, Tag tag, Data data,
                              void* context, auto given) __attribute__((always_inline)) {
  const std::uint64_t flags = flags_or(given, endpoint.transmit_flags & transmit_defaults);
  const auto start = [&](Pending& ours) __attribute__((always_inline)) {
    const Peer peer = endpoint.peers.peer_at(to);
    const SendOptions options{.context = &ours,
                              .data = data.value_or(0),
                              .has_data = data.has_value(),
                              .level = level_for(flags),
                              .more = (flags & FI_MORE) != 0,
                              .memory = endpoint.memory};
    const bool copied = (flags & FI_INJECT) != 0;
    if (!is_one(buffers) || copied) [[unlikely]]
      return send_list(endpoint, peer, tag, buffers, copied, options);
    return endpoint.native.send(peer, tag, bytes_of(buffers), options);
  };
  return endpoint.post_prepared(endpoint.sends, FI_SEND | kind_of(tag), context, flags, start);
};

[[gnu::always_inline]] inline ssize_t send(fid_ep* handle, auto... arguments) noexcept {
  return under_lock<&Endpoint::sends, post_send>(Endpoint::of(handle), arguments...);
}

[[gnu::always_inline]] inline ssize_t post_injection(Endpoint& endpoint, iovec part, fi_addr_t to,
                                                     Tag tag, Data data) noexcept {
  const Peer peer = endpoint.peers.peer_at(to);
  const Status status = endpoint.native.inject(
      peer, tag, bytes_of(part),
      {.data = data.value_or(0), .has_data = data.has_value(), .memory = endpoint.memory});
  if (status != Status::ok) [[unlikely]]
    return endpoint.refuse_post(status);
  endpoint.peers.count_silent_send(peer);
  if (endpoint.sends.counter) [[unlikely]]
    endpoint.sends.counter->count(true);
  return 0;
}

[[gnu::always_inline]] inline ssize_t inject(fid_ep* handle, const void* buffer, std::size_t size,
                                             fi_addr_t to, auto tag, auto data) noexcept {
  if (size > max_inject_bytes) [[unlikely]]
    return refuse(FI_EMSGSIZE, "the message is over inject_size");
  return under_lock<&Endpoint::sends, post_injection>(Endpoint::of(handle), part_at(buffer, size),
                                                      to, tag, data);
}

[[gnu::always_inline]] inline Peer source_at(const Endpoint& endpoint, fi_addr_t from) noexcept {
  const bool directed = from != FI_ADDR_UNSPEC && (endpoint.capabilities & FI_DIRECTED_RECV) != 0;
  return std::bit_cast<Peer>(directed ? word_of(endpoint.peers.peer_at(from)) : word_of(any_peer));
}

// Posts anything but one buffer for one message.
template <typename Buffers>
[[gnu::noinline]] Request receive_list(Endpoint& endpoint, Peer from, Tag tag, Buffers buffers,
                                       bool many, const ReceiveOptions& options) {
  const std::span parts = parts_of(buffers);
  if (!many && parts.empty()) return endpoint.native.receive(from, tag, {}, options);
  if (!many) return endpoint.native.receive_parts(from, tag, spans_of<Bytes>(parts), options);
  require(parts.size() == 1, FI_EINVAL, "FI_MULTI_RECV takes one buffer");
  static_cast<Pending*>(options.context)->ending = Pending::Ending::many;
  return endpoint.native.receive_many(from, tag, only_part(parts), endpoint.min_multi_receive,
                                      options);
}

constexpr auto post_receive = [](Endpoint& endpoint, auto buffers, fi_addr_t from, Tag tag,
                                 std::uint64_t ignore, void* context,
                                 auto given) __attribute__((always_inline)) {
  const std::uint64_t flags = flags_or(given, endpoint.receive_flags & receive_defaults);
  const auto start = [&](Pending& ours) __attribute__((always_inline)) {
    const Peer peer = source_at(endpoint, from);
    const ReceiveOptions options{.context = &ours, .ignore = ignore, .memory = endpoint.memory};
    // FI_MULTI_RECV among the endpoint's default flags does not apply to tagged receives.
    const bool many = !tag.tagged() && (flags & FI_MULTI_RECV) != 0;
    if (!is_one(buffers) || many) [[unlikely]]
      return receive_list(endpoint, peer, tag, buffers, many, options);
    return endpoint.native.receive(peer, tag, bytes_of(buffers), options);
  };
  return endpoint.post_prepared(endpoint.receives, FI_RECV | kind_of(tag), context, flags, start);
};

[[gnu::always_inline]] inline ssize_t receive(fid_ep* handle, auto... arguments) noexcept {
  return under_lock<&Endpoint::receives, post_receive>(Endpoint::of(handle), arguments...);
}

Data data_if(std::uint64_t flags, std::uint64_t data) noexcept {
  return (flags & FI_REMOTE_CQ_DATA) != 0 ? Data(data) : std::nullopt;
}

Untagged tag_of(const fi_msg& /*message*/) noexcept { return {}; }
std::uint64_t tag_of(const fi_msg_tagged& message) noexcept { return message.tag; }

template <typename Message>
ssize_t send_message(fid_ep* handle, const Message* message, std::uint64_t flags) noexcept {
  if (message == nullptr) return refuse_null_message();
  if ((flags & ~send_flags) != 0) return refuse_flags(flags & ~send_flags);
  return send(handle, List{message->msg_iov, message->iov_count}, message->addr, tag_of(*message),
              data_if(flags, message->data), message->context, flags);
}

ssize_t receive_untagged(fid_ep* handle, const fi_msg* message, std::uint64_t flags) noexcept {
  if (message == nullptr) return refuse_null_message();
  constexpr std::uint64_t known = any_receive_flags | FI_MULTI_RECV;
  if ((flags & ~known) != 0) return refuse_flags(flags & ~known);
  return receive(handle, List{message->msg_iov, message->iov_count}, message->addr, Untagged{}, 0,
                 message->context, flags);
}

ssize_t receive_tagged(fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) noexcept {
  if (message == nullptr) return refuse_null_message();
  constexpr std::uint64_t known = any_receive_flags | probe_flags;
  if ((flags & ~known) != 0) return refuse_flags(flags & ~known);
  if ((flags & probe_flags) == 0) {
    return receive(handle, List{message->msg_iov, message->iov_count}, message->addr, message->tag,
                   message->ignore, message->context, flags);
  }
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
          return receive(handle, part_at(buffer, size), from, Untagged{}, 0, context, Defaults{});
        },
    .recvv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t from,
           void* context) noexcept {
          return receive(handle, List{list, count}, from, Untagged{}, 0, context, Defaults{});
        },
    .recvmsg = receive_untagged,
    .send =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, fi_addr_t to,
           void* context) noexcept {
          return send(handle, part_at(buffer, size), to, Untagged{}, std::nullopt, context,
                      Defaults{});
        },
    .sendv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t to,
           void* context) noexcept {
          return send(handle, List{list, count}, to, Untagged{}, std::nullopt, context, Defaults{});
        },
    .sendmsg = send_message<fi_msg>,
    .inject =
        [](fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t to) noexcept {
          return inject(handle, buffer, size, to, Untagged{}, std::nullopt);
        },
    .senddata =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, std::uint64_t data,
           fi_addr_t to, void* context) noexcept {
          return send(handle, part_at(buffer, size), to, Untagged{}, data, context, Defaults{});
        },
    .injectdata =
        [](fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data,
           fi_addr_t to) noexcept { return inject(handle, buffer, size, to, Untagged{}, data); }};

fi_ops_tagged tagged_calls{
    .size = sizeof(fi_ops_tagged),
    .recv =
        [](fid_ep* handle, void* buffer, std::size_t size, void*, fi_addr_t from, std::uint64_t tag,
           std::uint64_t ignore, void* context) noexcept {
          return receive(handle, part_at(buffer, size), from, tag, ignore, context, Defaults{});
        },
    .recvv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t from,
           std::uint64_t tag, std::uint64_t ignore, void* context) noexcept {
          return receive(handle, List{list, count}, from, tag, ignore, context, Defaults{});
        },
    .recvmsg = receive_tagged,
    .send =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, fi_addr_t to,
           std::uint64_t tag, void* context) noexcept {
          return send(handle, part_at(buffer, size), to, tag, std::nullopt, context, Defaults{});
        },
    .sendv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t to,
           std::uint64_t tag, void* context) noexcept {
          return send(handle, List{list, count}, to, tag, std::nullopt, context, Defaults{});
        },
    .sendmsg = send_message<fi_msg_tagged>,
    .inject =
        [](fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t to,
           std::uint64_t tag) noexcept {
          return inject(handle, buffer, size, to, tag, std::nullopt);
        },
    .senddata =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, std::uint64_t data,
           fi_addr_t to, std::uint64_t tag, void* context) noexcept {
          return send(handle, part_at(buffer, size), to, tag, data, context, Defaults{});
        },
    .injectdata =
        [](fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data, fi_addr_t to,
           std::uint64_t tag) noexcept { return inject(handle, buffer, size, to, tag, data); }};

}  // namespace polyrail::fi
