#include "rail/tcp/tcp_link.h"

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "base/hash.h"
#include "os/interfaces.h"
#include "os/system.h"
#include "rail/tcp/tcp_rail.h"

namespace polyrail::rail::tcp {
namespace {

// A frame that follows a write this closely, with no poll between them, is part of a burst.
constexpr Duration burst_gap = std::chrono::microseconds(20);
// A batch leaves at this size. The link is busy while the socket does not take that much.
constexpr std::size_t batch_bytes = std::size_t{60} << 10U;
constexpr int max_hot_links = 2;
constexpr int reads_per_poll = 4;
// Each packet for a socket in an epoll set costs the kernel a wake-up, even if nobody sleeps. So a
// hot link leaves the set, but only after so many reads that coming back costs little beside them.
constexpr int reads_before_unwatching = 64;

}  // namespace

TcpLink::TcpLink(Commons& commons) : Link(link_traits), commons_(commons) {}

void TcpLink::dial(const wire::Ip& to, std::uint16_t port, const Origin& from) {
  connecting_ = true;
  socket_ = start_connecting(to, port, from);
  if (!socket_) error_ = errno;
  start(to);
}

void TcpLink::adopt(os::Fd socket) {
  socket_ = std::move(socket);
  readable_ = writable_ = true;
  start(os::SocketAddress::remote(socket_.get()).ip());
}

void TcpLink::start(const wire::Ip& far_ip) {
  far_ip_ = far_ip;
  far_end = os::to_string(far_ip);
  route = hash64(far_ip.bytes);
  if (!socket_) return;
  tune(socket_.get(), commons_.services.settings.peer_timeout);
  meter_.prepare(socket_.get());
  watch();
}

// The poller tells at once of whatever the socket has become ready for meanwhile.
[[gnu::noinline]] void TcpLink::watch() noexcept {
  streak_ = 0;
  if (closed_ || !socket_ || std::exchange(watched_, true)) return;
  if (!commons_.services.poller.add(socket_.get(), EPOLLIN | EPOLLOUT | EPOLLET, this))
    stop_writing(errno);
}

void TcpLink::find_device(const Devices& devices, const Device& intended) {
  const LocalIp* const local = devices.find(os::SocketAddress::local(socket_.get()).ip());
  const auto bound = std::ranges::find(devices.all(), interface_of(socket_.get()), &Device::name);
  device_ = local != nullptr ? local->device : &intended;
  if (bound != devices.all().end()) device_ = &*bound;
  traffic = device_->traffic;
  node = device_->node;
  had_carrier_ = device_->carrier;
  crosses_device_ = devices.find(far_ip_) == nullptr;
}

// Binds the socket where routing has a choice, and the peer's packets can be expected by the same
// interface. On a shared subnet they cannot, and there the listener has bound the socket to the one
// that they take.
void TcpLink::keep_to_interface() noexcept {
  const wire::Ip own = os::SocketAddress::local(socket_.get()).ip();
  if (!device_->shares_subnet && os::Routes().lead(own, far_ip_, device_->name)) {
    bind_to_interface(socket_.get(), device_->name);
  }
}

// Only a loss during the link's life counts: the kernel may tell of a carrier's return a second
// late.
[[gnu::noinline]] void TcpLink::check_carrier(Sink& sink) {
  if (std::exchange(had_carrier_, device_->carrier) == device_->carrier || closed_) return;
  lost_carrier_ = crosses_device_ && !had_carrier_;
  sink.on_changed(*this);
}

[[gnu::flatten]] Sent TcpLink::send(ConstBytes frame, bool more) {
  if (error_ != 0 || outbox_.buffered() >= batch_bytes) return Sent::busy;
  outbox_.add_frame(frame);
  const bool holding = Hook<Holding>::listed();
  if (outbox_.buffered() < batch_bytes && writable_ &&
      (holding || more ||
       (wrote_in_poll_ == commons_.polls && os::now() - wrote_at_ < burst_gap))) {
    commons_.holding.include(*this);
    return Sent::held;
  }
  flush();
  wrote_in_poll_ = commons_.polls;
  commons_.links.activate(*this);  // so that the next poll is counted
  wrote_at_ = os::now();
  return outbox_.empty() ? Sent::left : Sent::held;
}

bool TcpLink::send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                         std::uint64_t owner, const Pins& /*pins*/) {
  if (error_ != 0 || !writable_ || outbox_.has_chunk()) return false;
  outbox_.add_chunk(chunk, parts, owner);
  const std::size_t length = total_bytes(parts);
  if (is_small(chunk, length) && outbox_.buffered() < batch_bytes) {
    outbox_.withdraw(owner);
    commons_.holding.include(*this);
    return true;
  }
  // The engine keeps the queue short itself where it asks for chunk acks.
  if ((chunk.offset & wire::wants_chunk_ack) != 0) {
    pacer_.stop(socket_.get());
  } else {
    pacer_.begin_chunk(length);
  }
  if ((chunk.offset & wire::is_pushed) != 0) {
    commons_.holding.include(*this);  // for the frame that ends the push
  } else {
    flush();
  }
  return true;
}

void TcpLink::flush() noexcept {
  leave<Holding>(*this);
  if (!writable_) return;
  const bool has_chunk = outbox_.has_chunk();
  if (has_chunk) pacer_.before_write(socket_.get());
  const int error = outbox_.write(socket_.get());
  if (has_chunk) {
    pacer_.after_write(socket_.get(), outbox_.has_chunk());
    traits.max_chunk = pacer_.chunk_bytes();
    traits.max_push = std::min(traits.max_chunk, link_traits.max_push);
  }
  if (error == EAGAIN) {
    writable_ = false;
    commons_.needs_epoll = true;
    commons_.links.activate(*this);
    watch();
  } else if (error != 0) {
    if (error == EFAULT) faulted_ = outbox_.owner();
    stop_writing(error);
  }
}

// Reading goes on until all that had arrived is delivered. The shutdown makes sure that it ends.
[[gnu::noinline]] void TcpLink::stop_writing(int error) noexcept {
  error_ = error;
  outbox_.discard();
  ::shutdown(socket_.get(), SHUT_RDWR);
  readable_ = true;
  commons_.links.activate(*this);
}

void TcpLink::withdraw(std::uint64_t owner) noexcept {
  inbox_.withdraw(owner);
  if (!outbox_.can_withdraw(owner)) return stop_writing(EFAULT);
  try {
    outbox_.withdraw(owner);
  } catch (const std::bad_alloc&) {
    stop_writing(ENOMEM);
  }
}

Health TcpLink::health(Time now, bool in_doubt) {
  if (!std::exchange(read_lately_, false) && !hot_ && !unparsed_) {
    inbox_.trim();
    outbox_.trim();
  }
  Health health = meter_.measure(socket_.get(), now);
  health.drained &= outbox_.empty();
  health.no_carrier = lost_carrier_;
  if (in_doubt && !witness_) witness_ = std::make_unique<Witness>();
  health.endpoint = in_doubt && witness_->sees_endpoint(socket_.get());
  return health;
}

Link* TcpLink::identify(const wire::AddressInfo& peer, std::uint32_t lane, bool dial_back) {
  if (role_of(lane) == Role::pair) keep_to_interface();
  if (!dial_back || lane == loopback_lane.id) return nullptr;
  const auto is_far_end = [&](const wire::Ip& ip) { return hash64(ip.bytes) == route; };
  if (peer.port == 0 || std::ranges::none_of(peer.ips, is_far_end)) return nullptr;
  const std::string interface = interface_of(socket_.get());
  return &commons_.links.add(commons_, [&](TcpLink& link) {
    link.dial(far_ip_, peer.port, origin_of(socket_.get(), interface));
    link.device_ = device_;
    link.traffic = traffic;
  });
}

void TcpLink::on_ready(std::uint32_t events) noexcept {
  readable_ |= (events & (EPOLLIN | EPOLLERR | EPOLLHUP)) != 0;
  writable_ |= (events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) != 0;
  commons_.links.activate(*this);
}

bool TcpLink::poll(Sink& sink) {
  if (closed_) return false;
  if (connecting_) [[unlikely]]
    return finish_connecting(sink);
  const bool flushing = writable_ && !outbox_.empty();
  if (flushing) flush();
  if (faulted_ != 0) [[unlikely]]
    sink.on_fault(*this, std::exchange(faulted_, 0));
  const bool received = (hot_ || readable_ || unparsed_) && receive(sink);
  if (!hot_ && !readable_ && !unparsed_) leave<Active>(*this);
  return flushing || received;
}

[[gnu::noinline]] bool TcpLink::finish_connecting(Sink& sink) {
  if (error_ == 0 && !writable_) {
    leave<Active>(*this);
    return false;
  }
  if (error_ == 0) error_ = connection_error(socket_.get());
  if (error_ != 0) {
    const bool filtered = error_ == ECONNREFUSED && !was_reset(socket_.get());
    lose(sink, error_ == ECONNREFUSED && !filtered ? Loss::absent : Loss::broken,
         filtered ? "cannot connect: a firewall refuses it"
                  : os::describe_error("cannot connect", error_));
    return true;
  }
  connecting_ = false;
  sink.on_opened(*this);
  return true;
}

// Frames get one read, so that their receiver is not kept waiting for a second that finds nothing.
bool TcpLink::receive(Sink& sink) {
  bool worked = false;
  for (int reads = 0; !closed_;) {
    const Inbox::Step step = unparsed_ ? inbox_.deliver(sink, *this) : Inbox::Step::starved;
    if (step == Inbox::Step::malformed) {
      lose(sink, Loss::malformed, "it sent a frame of an impossible length");
      return true;
    }
    if (step == Inbox::Step::paused) return true;
    if (step == Inbox::Step::starved) {
      unparsed_ = false;
      if (reads++ >= (inbox_.in_chunk() ? reads_per_poll : 1) || !read_socket(sink)) break;
    }
    worked = true;
  }
  return worked;
}

bool TcpLink::read_socket(Sink& sink) {
  if (inbox_.in_chunk()) sink.before_landing(*this);
  if (closed_) return false;
  const ssize_t got = inbox_.read(socket_.get());
  if (got > 0) {
    readable_ = unparsed_ = true;
    note_traffic();
  } else if (got < 0 && errno == EAGAIN) {
    readable_ = false;
    return false;
  } else if (got < 0 && errno == EFAULT) {
    inbox_.fault(sink, *this);
  } else if (got == 0 || errno != EINTR) {
    end(sink, got < 0 ? errno : error_);
  }
  return true;
}

void TcpLink::note_traffic() noexcept {
  used_ = read_lately_ = true;
  if (watched_) [[unlikely]]
    warm();
}

[[gnu::noinline]] void TcpLink::warm() noexcept {
  if (!hot_) {
    witness_.reset();
    hot_ = commons_.hot_links < max_hot_links;
    commons_.hot_links += hot_ ? 1 : 0;
    commons_.needs_epoll |= !hot_;
  } else if (writable_ && !commons_.armed && ++streak_ >= reads_before_unwatching) {
    commons_.services.poller.remove(socket_.get());
    watched_ = false;
  }
}

void TcpLink::cool_if_idle() noexcept {
  if (!std::exchange(used_, false)) cool();
}

void TcpLink::cool() noexcept {
  if (std::exchange(hot_, false)) --commons_.hot_links;
  watch();
}

[[gnu::noinline]] void TcpLink::end(Sink& sink, int error) {
  lose(sink, Loss::broken,
       error != 0 ? std::generic_category().message(error) : "the connection was closed");
}

[[gnu::noinline]] void TcpLink::lose(Sink& sink, Loss loss, std::string_view why) {
  outbox_.discard();
  sink.on_lost(*this, loss, why);
  close();
}

void TcpLink::close() noexcept {
  if (std::exchange(closed_, true)) return;
  // A chunk's memory may be the caller's again already, and what follows it cannot go without it.
  if (!outbox_.has_chunk()) flush();
  outbox_.discard();
  inbox_.drop();
  leave<Holding>(*this);
  cool();
  witness_.reset();
  close_socket();
  commons_.links.retire(*this);
}

// Closing with bytes unread would reset the connection, and drop what we have just written.
void TcpLink::close_socket() noexcept {
  if (!socket_) return;
  commons_.services.poller.remove(socket_.get());
  // Otherwise a send that has been reported as failed would arrive once the path is back.
  if (is_unanswered(socket_.get()) || meter_.is_silent() || lost_carrier_)
    drop_output_on_close(socket_.get());
  ::shutdown(socket_.get(), SHUT_WR);
  // A raw call, since sanitizers take the bytes that this drops for bytes written to null.
  syscall(SYS_recvfrom, socket_.get(), nullptr, std::size_t{1} << 24U, MSG_TRUNC, nullptr, nullptr);
  socket_.reset();
}

}  // namespace polyrail::rail::tcp
