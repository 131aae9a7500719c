#include "datagram_endpoint.h"

#include <sys/epoll.h>

#include <algorithm>

#include "buffers.h"
#include "hints.h"
#include "transfers.h"

namespace polyrail::fi {
namespace {

// This limit makes each call of the application's end, however fast datagrams come.
constexpr int datagrams_in_a_turn = 64;

Name datagram_name(fid_t handle) { return DatagramEndpoint::of(handle).name(); }

// fi_endpoint(3): without the options for limits, those of the fi_info hold.
fi_ops_ep datagram_endpoint_calls{
    .size = sizeof(fi_ops_ep),
    .cancel = [](fid_t handle, void* context) noexcept -> ssize_t {
      DatagramEndpoint::of(handle).cancel(context);
      return 0;
    },
    .getopt = [](fid_t, int, int, void*, std::size_t*) noexcept { return -FI_ENOPROTOOPT; },
    .setopt = [](fid_t, int, int, const void*, std::size_t) noexcept { return -FI_ENOPROTOOPT; },
    .tx_ctx = absent,
    .rx_ctx = absent,
    .rx_size_left = absent,
    .tx_size_left = absent};

fi_ops_msg datagram_calls{
    .size = sizeof(fi_ops_msg),
    .recv =
        [](fid_ep* handle, void* buffer, std::size_t size, void*, fi_addr_t,
           void* context) noexcept {
          const iovec part = part_at(buffer, size);
          return DatagramEndpoint::of(handle).receive(&part, 1, context);
        },
    .recvv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t,
           void* context) noexcept {
          return DatagramEndpoint::of(handle).receive(list, count, context);
        },
    .recvmsg =
        [](fid_ep* handle, const fi_msg* message, std::uint64_t flags) noexcept {
          if (message == nullptr) return refuse_null_message();
          return DatagramEndpoint::of(handle).receive(message->msg_iov, message->iov_count,
                                                      message->context, &flags);
        },
    .send =
        [](fid_ep* handle, const void* buffer, std::size_t size, void*, fi_addr_t to,
           void* context) noexcept {
          const iovec part = part_at(buffer, size);
          return DatagramEndpoint::of(handle).send(&part, 1, to, context);
        },
    .sendv =
        [](fid_ep* handle, const iovec* list, void**, std::size_t count, fi_addr_t to,
           void* context) noexcept {
          return DatagramEndpoint::of(handle).send(list, count, to, context);
        },
    .sendmsg =
        [](fid_ep* handle, const fi_msg* message, std::uint64_t flags) noexcept {
          if (message == nullptr) return refuse_null_message();
          if ((flags & unreported) != 0) return ssize_t{refuse_flags(unreported)};
          return DatagramEndpoint::of(handle).send(message->msg_iov, message->iov_count,
                                                   message->addr, message->context, &flags);
        },
    .inject =
        [](fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t to) noexcept {
          const iovec part = part_at(buffer, size);
          return DatagramEndpoint::of(handle).send(&part, 1, to, nullptr, &unreported);
        },
    .senddata = absent,
    .injectdata = absent};

fi_ops_tagged no_tagged_calls{
    sizeof(fi_ops_tagged), absent, absent, absent, absent, absent, absent, absent, absent, absent};
fi_ops_rma no_rma_calls{
    sizeof(fi_ops_rma), absent, absent, absent, absent, absent, absent, absent, absent, absent};
fi_ops_atomic no_atomic_calls{sizeof(fi_ops_atomic),
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent,
                              absent};

std::span<const iovec> datagram_parts(const iovec* list, std::size_t count) {
  require(count <= datagram_terms.parts, FI_EINVAL, "there are more buffers than iov_limit");
  const std::span parts = list_at(list, count);
  for (const iovec& part : parts) {
    require(part.iov_base != nullptr || part.iov_len == 0, FI_EINVAL, "a buffer is null");
  }
  return parts;
}

void report(const Route& route, const Entry& entry, bool reported) noexcept {
  if (reported || entry.status != Status::ok) route.queue->push(entry);
  if (route.counter) route.counter->count(entry.status == Status::ok);
}

std::size_t receive_queue_size(const fi_info& info) {
  const std::size_t size = or_empty(info.rx_attr).size;
  return size != 0 ? size : datagram_terms.receives;
}

}  // namespace

// Receives are filled only by progress, so the backlog is asked to be as long as their queue.
DatagramEndpoint::DatagramEndpoint(Domain& owner, const fi_info* info, void* context)
    : Object(FI_CLASS_EP, context),
      AnyEndpoint(owner, info),
      most_posted_(receive_queue_size(*info)),
      native_(owner.context, {.backlog = most_posted_}),
      joined_(native_.max_payload()) {
  require_datagram_size(*info, native_.max_payload(), FI_EINVAL);
  ops = &datagram_endpoint_calls;
  cm = &connection_calls<datagram_name>;
  msg = &datagram_calls;
  tagged = &no_tagged_calls;
  rma = &no_rma_calls;
  atomic = &no_atomic_calls;
  collective = &collective_calls;
}

void DatagramEndpoint::close() {
  const ControlGuard guard(lock);
  disable();
}

ssize_t DatagramEndpoint::send(const iovec* list, std::size_t count, fi_addr_t to, void* context,
                               const std::uint64_t* flags) noexcept {
  const Guard guard(lock);
  if (!sends.open) return refuse_route();
  return guarded([&] {
    const std::uint64_t chosen = flags != nullptr ? *flags : transmit_flags;
    require_known_flags(chosen, datagram_terms.transmit_flags | FI_MORE | unreported);
    const Peer peer = peers_.peer_at(to);
    require(peer != no_peer, FI_EINVAL, "no such address was inserted");
    const std::span parts = datagram_parts(list, count);
    const std::size_t most = native_.max_payload(peer);
    std::size_t size = 0;
    for (const iovec& part : parts) {
      require(part.iov_len <= most - size, FI_EMSGSIZE,
              "the message is over max_msg_size, here or at the peer");
      if (count > 1) std::ranges::copy(bytes_of(part), joined_.data() + size);
      size += part.iov_len;
    }
    const bool reported = sends.reports(chosen);
    if (reported && sends.queue->is_full()) return -FI_EAGAIN;
    const Status status =
        native_.send(peer, count > 1 ? Bytes(joined_).first(size) : only_part(parts));
    if (status != Status::ok) return refuse(status);
    Entry entry;
    entry.fields.op_context = context;
    entry.fields.flags = FI_SEND | FI_MSG;
    entry.fields.len = size;
    report(sends, entry, reported);
    return 0;
  });
}

ssize_t DatagramEndpoint::receive(const iovec* list, std::size_t count, void* context,
                                  const std::uint64_t* flags) noexcept {
  const Guard guard(lock);
  if (!receives.open) return refuse_route();
  return guarded([&] {
    const std::uint64_t chosen = flags != nullptr ? *flags : receive_flags;
    require_known_flags(chosen, datagram_terms.receive_flags | FI_MORE);
    Receive posted{.context = context, .reported = receives.reports(chosen), .count = count};
    std::ranges::copy(datagram_parts(list, count), posted.parts.begin());
    if (posted_.size() == most_posted_) progress();
    if (posted_.size() == most_posted_) return -FI_EAGAIN;
    posted_.push_back(posted);
    if (!gate_open_) announce();  // whoever sleeps has yet to open it
    return 0;
  });
}

void DatagramEndpoint::cancel(void* context) noexcept {
  const ControlGuard guard(lock);
  const auto found = std::ranges::find(posted_, context, &Receive::context);
  if (context == nullptr || found == posted_.end()) return;
  complete(*found, {.status = Status::cancelled});
  posted_.erase(found);
}

Datagram DatagramEndpoint::fill(const Receive& posted) noexcept {
  const std::span parts = std::span(posted.parts).first(posted.count);
  if (parts.size() <= 1) return native_.receive(only_part(parts), {});
  Datagram datagram = native_.receive(joined_, {});
  if (!datagram) return datagram;
  datagram.bytes = 0;
  for (const iovec& part : parts) {
    const std::size_t size = std::min(part.iov_len, datagram.message_bytes - datagram.bytes);
    std::copy_n(joined_.data() + datagram.bytes, size, bytes_of(part).begin());
    datagram.bytes += size;
  }
  if (datagram.bytes < datagram.message_bytes) datagram.status = Status::truncated;
  return datagram;
}

void DatagramEndpoint::complete(const Receive& posted, const Datagram& datagram) noexcept {
  Entry entry{.overflow = datagram.message_bytes - datagram.bytes, .status = datagram.status};
  if ((capabilities & FI_SOURCE) != 0) entry.source = peers_.address_of(datagram.peer);
  entry.fields.op_context = posted.context;
  entry.fields.flags = FI_RECV | FI_MSG;
  entry.fields.len = datagram.bytes;
  entry.fields.buf = posted.parts[0].iov_base;
  report(receives, entry, posted.reported);
}

void DatagramEndpoint::progress() noexcept {
  for (int taken = 0; taken < datagrams_in_a_turn && can_receive(); ++taken) {
    const Datagram datagram = fill(posted_.front());
    if (datagram.status == Status::timed_out) return;
    complete(posted_.front(), datagram);
    posted_.pop_front();
  }
}

int DatagramEndpoint::wait_descriptor() {
  if (!gate_) {
    gated_ = native_.descriptor();
    Descriptor gate = Descriptor::open([] { return epoll_create1(EPOLL_CLOEXEC); });
    epoll_event none{};
    const bool made = gate && epoll_ctl(gate.get(), EPOLL_CTL_ADD, gated_, &none) == 0;
    require(made, errno, "cannot make an epoll set");
    gate_ = std::move(gate);
  }
  return gate_.get();
}

// A datagram that no receive can take would keep the descriptor readable, and its sleeper spinning.
bool DatagramEndpoint::arm() noexcept {
  if (gate_open_ != can_receive()) {
    gate_open_ = !gate_open_;
    epoll_event event{.events = gate_open_ ? EPOLLIN : 0U, .data = {}};
    epoll_ctl(gate_.get(), EPOLL_CTL_MOD, gated_, &event);
  }
  if (!gate_open_ || native_.arm() == Status::ok) return true;
  announce();  // the attempt has left it unarmed for those who sleep on the other queues too
  return false;
}

}  // namespace polyrail::fi
