#include "rail/rdma/rdma_rail.h"

#include <polyrail/status.h>
#include <sys/epoll.h>

#include <list>

#include "rail/efa/efa_iface.h"
#include "rail/rdma/pairing.h"
#include "rail/verbs/verbs_iface.h"

namespace polyrail::rail {
namespace {

// A dial that failed at once.
struct FailedLink final : Link {
  FailedLink() : Link(rdma::link_traits) {}

  Sent send(ConstBytes /*frame*/, bool /*more*/) override { return Sent::busy; }
  bool send_chunk(const wire::Chunk& /*chunk*/, std::span<const Bytes> /*parts*/,
                  std::uint64_t /*owner*/, const Pins& /*pins*/) override {
    return false;
  }
  void withdraw(std::uint64_t /*owner*/) noexcept override {}
  void close() noexcept override { closed = true; }

  std::string why;
  bool closed = false;
};

class RdmaRail final : public Rail, os::Watcher {
 public:
  RdmaRail(const Services& services, const rdma::Devices& devices, const memory::Pinning& pinning)
      : Rail(rdma::link_traits), services_(services), devices_(devices) {
    for (const auto& port : devices.ports()) {
      LocalPort& local =
          ports_.emplace_back(LocalPort{.site = {.services = services,
                                                 .port = *port,
                                                 .cache = pinning.cache_of(port->nic),
                                                 .traffic = services.add_traffic(port->name),
                                                 .rail_needs_poll = needs_poll}});
      published_.push_back(publish(local));
    }
    for (const auto& nic : devices.nics()) {
      if (!services.poller.add(nic->event_descriptor(), EPOLLIN | EPOLLET, this))
        os::throw_error("cannot watch an RDMA device");
    }
  }

  ~RdmaRail() override {
    for (const auto& nic : devices_.nics()) services_.poller.remove(nic->event_descriptor());
  }

  void describe(wire::AddressInfo& own) const override { own.rdma = published_; }

  // The place in the address of the greater identity comes first in a lane's number.
  [[nodiscard]] std::vector<Lane> lanes(const wire::AddressInfo& peer,
                                        bool /*with_pairs*/) const override {
    std::vector<Lane> found;
    for (const rdma::PortPair pair : is_first(peer) ? rdma::pair_ports(published_, peer.rdma)
                                                    : rdma::pair_ports(peer.rdma, published_)) {
      const std::size_t number = (pair.first * wire::max_rdma_ports) + pair.second;
      found.push_back({.id = lane_id(Role::introduced, 'r', number), .tier = Tier::device});
    }
    return found;
  }

  std::vector<Link*> connect(const wire::AddressInfo& peer, Lane lane) override {
    std::vector<Link*> links(1);
    const auto [ours, theirs] = ends_of(peer, lane);
    try {
      if (theirs >= peer.rdma.size())
        throw Error(Status::peer_unreachable, "the peer has no such port");
      links[0] = &iface_at(ports_[ours]).dial(peer, peer.rdma[theirs]);
    } catch (const Error& error) {
      FailedLink& link = failed_.emplace_back();

      link.traffic = &ports_[ours].site.traffic;
      link.closed = true;  // unless its reason can be kept
      link.why = error.what();
      link.closed = false;
      links[0] = &link;
      needs_poll.raise();
    }
    return links;
  }

  Link* answer(wire::AddressInfo& peer, Lane lane, ConstBytes introduction) override {
    const auto [ours, theirs] = ends_of(peer, lane);
    if (ours >= ports_.size() || theirs >= peer.rdma.size()) return nullptr;
    try {
      return iface_at(ports_[ours]).answer(peer.rdma[theirs], introduction);
    } catch (const Error& error) {
      services_.log.write(std::exchange(told_of_refusal_, true) ? LogLevel::debug : LogLevel::warn,
                          "{}: cannot take a link: {}", ports_[ours].site.port.name, error.what());
      return nullptr;
    }
  }

  // The ifaces are polled by themselves, perhaps earlier in the pass. So this asks for another, in
  // which they see what it has found.
  bool poll(Sink& sink) override {
    needs_poll.lower();
    try {
      do_chores(sink);
    } catch (const std::bad_alloc&) {
      needs_poll.raise();
    }
    return true;
  }

  void flush() override {
    for (rdma::Iface* const iface : open_) iface->flush();
  }

  void attend(Time now) override {
    for (rdma::Iface* const iface : open_) {
      iface->attend(now);
      needs_poll.raise_if(iface->is_worn_out());
    }
  }

  Time arm(Time now) override {
    Time until = never;
    for (rdma::Iface* const iface : open_) until = std::min(until, iface->arm(now));
    return until;
  }

 private:
  struct LocalPort {
    rdma::Site site;
    std::unique_ptr<rdma::Iface> iface{};
  };

  void on_ready(std::uint32_t /*events*/) noexcept override { needs_poll.raise(); }

  [[nodiscard]] bool is_first(const wire::AddressInfo& peer) const noexcept {
    return services_.identity > peer.identity;
  }

  // Our place, and the peer's.
  [[nodiscard]] std::pair<std::size_t, std::size_t> ends_of(const wire::AddressInfo& peer,
                                                            Lane lane) const {
    const std::size_t first = number_of(lane.id) / wire::max_rdma_ports;
    const std::size_t second = number_of(lane.id) % wire::max_rdma_ports;
    return is_first(peer) ? std::pair(first, second) : std::pair(second, first);
  }

  // Throws Error.
  rdma::Iface& iface_at(LocalPort& local) {
    if (local.iface) return *local.iface;
    open_.reserve(open_.size() + 1);
    if (local.site.port.nic.efa() != nullptr) {
      local.iface = std::make_unique<efa::EfaIface>(local.site);
    } else {
      local.iface = std::make_unique<verbs::VerbsIface>(local.site);
    }
    open_.push_back(local.iface.get());
    return *local.iface;
  }

  // A verbs port costs nothing until its first link. An EFA port has to listen from the start, and
  // if it cannot, is published with no fabric.
  wire::RdmaPort publish(LocalPort& local) {
    const rdma::PortState state = local.site.port.state();
    wire::RdmaPort entry{.fabric = state.fabric, .prefix = state.prefix, .gid = state.gid};
    try {
      if (state.fabric == wire::Fabric::efa) iface_at(local).describe(entry);
    } catch (const Error& error) {
      services_.log.write(LogLevel::warn, "{} is left out: {}", local.site.port.name, error.what());
      entry.fabric = {};
    }
    return entry;
  }

  void do_chores(Sink& sink) {
    for (const auto& nic : devices_.nics()) nic->take_events();
    for (LocalPort& local : ports_) {
      if (!local.iface || !local.iface->is_worn_out()) continue;
      std::erase(open_, local.iface.get());
      local.iface.reset();
    }
    attend(os::now());
    failed_.remove_if([](const FailedLink& link) { return link.closed; });
    for (FailedLink& link : failed_) {
      if (!std::exchange(link.closed, true)) sink.on_lost(link, Loss::broken, link.why);
    }
    needs_poll.raise_if(!failed_.empty());
  }

  const Services& services_;
  const rdma::Devices& devices_;
  std::deque<LocalPort> ports_;
  std::vector<rdma::Iface*> open_;
  std::vector<wire::RdmaPort> published_;
  std::list<FailedLink> failed_;
  bool told_of_refusal_ = false;
};

}  // namespace

std::unique_ptr<Rail> make_rdma_rail(const Services& services, const rdma::Devices& devices,
                                     const memory::Pinning& pinning) {
  return std::make_unique<RdmaRail>(services, devices, pinning);
}

}  // namespace polyrail::rail
