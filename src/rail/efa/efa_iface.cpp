#include "rail/efa/efa_iface.h"

#include <polyrail/status.h>

#include "rail/efa/srd_link.h"

namespace polyrail::rail::efa {
namespace {

constexpr std::size_t most_efa_slots = 1024;
constexpr std::size_t most_efa_receives = 512;
// The length of a receive buffer has 16 bits.
constexpr std::size_t longest_packet = std::size_t{32} << 10U;

std::size_t depth_of(const rdma::Nic& nic) {
  return std::min<std::size_t>(most_efa_slots, nic.efa()->max_sq_wr);
}

std::size_t packet_bytes_of(rdma::Port& port) {
  const std::size_t bytes = std::min<std::size_t>(port.state().max_message, longest_packet);
  if (bytes < wire::packet::least_bytes)
    throw Error(Status::unsupported, "its packets are too small");
  return bytes;
}

void complete_any(const ibv_wc& completion) noexcept {
  SrdLink::of(rdma::Slot::of(completion).link).complete(completion);
}

}  // namespace

// A destroyed queue pair's completions could fail a poll, so its queue goes with it.
EfaIface::Reads::Reads(const rdma::Port& port, const rdma::CompletionChannel& channel,
                       std::size_t depth)
    : completions(channel, depth),
      pair(port, {.sends = completions.get(),
                  .receives = completions.get(),
                  .send_depth = depth,
                  .receive_depth = 1,
                  .reads = true}) {}

EfaIface::EfaIface(const rdma::Site& where)
    : Iface(where, {.packet_bytes = packet_bytes_of(where.port),
                    .slots = depth_of(where.port.nic),
                    .completions = depth_of(where.port.nic),
                    .receives = std::min<std::size_t>(most_efa_receives,
                                                      where.port.nic.efa()->max_rq_wr)}) {
  const rdma::Nic& nic = site.port.nic;
  packets_.emplace(site.port, SrdPair::Shape{.sends = sends_.get(),
                                             .receives = receives.queue().get(),
                                             .send_depth = depth_of(nic),
                                             .receive_depth = receives.size()});
  receives.start(nullptr, packets_->get());
  if (site.services.settings.rdma &&
      (nic.efa()->device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0)
    reads_ = std::make_unique<Reads>(site.port, channel_, depth_of(nic));
}

// The queue pairs go before the address handles that their requests use.
EfaIface::~EfaIface() {
  drain();
  reads_.reset();
  packets_.reset();
  destroy_links();
}

void EfaIface::describe(wire::RdmaPort& own) const {
  own.queue = packets().number();
  own.qkey = packets().qkey();
}

wire::packet::QueuePair EfaIface::read_queue() const noexcept {
  if (!reads_) return {};
  return {.queue = reads_->pair.number(), .qkey = reads_->pair.qkey()};
}

// The new one is made first, so that it cannot have the number that peers are still reading by.
void EfaIface::replace_reads() noexcept {
  if (!reads_) return;
  std::unique_ptr<Reads> next;
  try {
    next = std::make_unique<Reads>(site.port, channel_, depth_of(site.port.nic));
  } catch (const std::exception& error) {
    site.services.log.write(LogLevel::warn, "{}: large payloads are copied from now on: {}",
                            site.port.name, error.what());
  }
  reap();
  reads_ = std::move(next);
  reads_failed = false;
  for_each_link([](rdma::PacketLink& link) { SrdLink::of(&link).on_reads_replaced(); });
}

Link& EfaIface::dial(const wire::AddressInfo& peer, const wire::RdmaPort& far_port) {
  require_working();
  SrdLink& link = add_link<SrdLink>(*this, far_port, os::random_number());
  link.dial(peer.identity);
  return link;
}

// A link opens with no introduction. One is sent all the same, since a queue pair that has failed
// is made anew, and two ends that had both done so could never find each other again.
Link* EfaIface::answer(wire::RdmaPort& far_port, ConstBytes introduction) {
  if (introduction.size() < sizeof(wire::packet::QueuePair)) return nullptr;
  const auto theirs = load<wire::packet::QueuePair>(introduction.data());
  far_port.queue = theirs.queue;
  far_port.qkey = theirs.qkey;
  return nullptr;
}

// First contact. The packet says where its sender lives, so its completion need not.
[[gnu::noinline]] SrdLink* EfaIface::meet(const ibv_wc& arrival, ConstBytes packet) {
  constexpr std::size_t opening_at = sizeof(wire::packet::Route) + sizeof(wire::packet::Head);
  if (packet.size() < opening_at + sizeof(wire::packet::Opening)) return nullptr;
  const auto route = load<wire::packet::Route>(packet.data());
  const auto opening = load<wire::packet::Opening>(&packet[opening_at]);
  if (route.sequence != 0 || opening.target != site.services.identity ||
      load<wire::packet::Kind>(&packet[sizeof route]) != wire::packet::Kind::open) {
    return nullptr;
  }
  try {
    require_working();
    const wire::RdmaPort far_port{
        .gid = opening.gid, .queue = arrival.src_qp, .qkey = opening.qkey};
    return &add_link<SrdLink>(*this, far_port, route.connection);
  } catch (const Error& error) {
    site.services.log.write(LogLevel::info, "{}: cannot take a link: {}", site.port.name,
                            error.what());
    return nullptr;
  }
}

[[gnu::always_inline]] inline bool EfaIface::arrive(Sink& sink, const ibv_wc& arrival) {
  // A packet that was too long fails at its sender too. A flush means that the queue pair is over.
  if (arrival.status != IBV_WC_SUCCESS || arrival.byte_len < sizeof(wire::packet::Route))
      [[unlikely]] {
    if (arrival.status != IBV_WC_SUCCESS && arrival.status != IBV_WC_LOC_LEN_ERR) {
      reap();  // the request that ended it has the better reason
      break_down("its queue pair has failed");
    }
    return true;
  }
  const ConstBytes packet = rdma::ReceivePool::packet_of(arrival);
  SrdLink* link =
      addresses.find({.handle = arrival.slid, .queue = static_cast<std::uint16_t>(arrival.src_qp)},
                     load<std::uint64_t>(packet.data()));
  if (link == nullptr) [[unlikely]]
    link = meet(arrival, packet);
  return link == nullptr || link->take(sink, packet);
}

bool EfaIface::poll(Sink& sink) {
  return poll_with(sink, [&](const ibv_wc& arrival) { return arrive(sink, arrival); });
}

[[gnu::noinline]] bool EfaIface::reap() noexcept {
  const bool read = reads_awaited != 0 && reap_from(reads_->completions, complete_any);
  return reap_from(sends_, complete_any) || read;
}

}  // namespace polyrail::rail::efa
