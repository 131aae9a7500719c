#include "rail/tcp/tcp_rail.h"

#include <algorithm>
#include <list>

#include "rail/listener.h"
#include "rail/tcp/pairing.h"
#include "rail/tcp/sockets.h"
#include "rail/tcp/tcp_link.h"

namespace polyrail::rail {
namespace {

using tcp::TcpLink;

constexpr Duration cooling_interval = std::chrono::milliseconds(20);

class TcpRail final : public Rail {
 public:
  TcpRail(const Services& services, const TcpInterfaces& interfaces)
      : Rail(tcp::link_traits),
        devices_(services, interfaces.selected, needs_poll),
        commons_{.services = services, .links = LinkStore<TcpLink>(needs_poll)},
        restricted_(interfaces.restricted),
        control_only_(interfaces.control_only) {
    std::vector<wire::Ip> ips;
    for (const tcp::LocalIp& local : devices_.ips()) ips.push_back(local.ip);
    tcp::Bound bound = restricted_ ? tcp::bind_only(ips) : tcp::bind_everywhere();
    port_ = bound.port;
    const std::size_t originals = bound.sockets.size();
    for (const tcp::Device& device : devices_.all()) {
      device.traffic->control_only = control_only_;
      if (device.shares_subnet) tcp::add_interface(bound, originals, device.name);
    }
    for (os::Fd& socket : bound.sockets)
      listeners_.emplace_back(services, std::move(socket), needs_poll);
    for (const Listener& listener : listeners_) tcp::stop_sharing_port(listener.descriptor());
  }

  void describe(wire::AddressInfo& own) const override {
    own.port = port_;
    own.control_only = control_only_;
    own.loopback4 = has_loopback(false);
    own.loopback6 = has_loopback(true);
    own.ips = devices_.published();
  }

  [[nodiscard]] std::vector<Lane> lanes(const wire::AddressInfo& peer,
                                        bool with_pairs) const override {
    std::vector<Lane> found;
    for (const Lane lane : {loopback_lane, network_lane}) {
      if (!targets(peer, lane).empty()) found.push_back(lane);
    }
    if (with_pairs) add_pairs(peer, found);
    return found;
  }

  std::vector<Link*> connect(const wire::AddressInfo& peer, Lane lane) override {
    if (role_of(lane.id) == Role::pair) return connect_pair(peer, lane);
    const std::vector<wire::Ip> ips = targets(peer, lane);
    std::vector<Link*> links;
    links.reserve(ips.size());
    try {
      for (const wire::Ip& ip : ips) {
        const tcp::LocalIp& source = *devices_.source_for(ip);
        const tcp::Origin from{.ip = restricted_ ? std::optional(source.ip) : std::nullopt};
        links.push_back(
            &add_link(*source.device, [&](TcpLink& link) { link.dial(ip, peer.port, from); }));
      }
    } catch (const std::bad_alloc&) {
      for (Link* const link : links) link->close();
      throw;
    }
    return links;
  }

  // Flattened, since the CPU mispredicts each return that follows a system call.
  [[gnu::flatten]] bool poll(Sink& sink) override {
    ++commons_.polls;
    commons_.links.reap();
    // An event may be for a rail that this pass has polled already, and would wake no sleeper
    // again.
    bool worked = (commons_.needs_epoll || needed_epoll_) && commons_.services.poller.dispatch();
    if (devices_.refresh())
      commons_.links.for_each([&](TcpLink& link) { link.check_carrier(sink); });
    for (Listener& listener : listeners_)
      worked |= listener.accept([&](os::Fd socket) { accept_link(sink, std::move(socket)); });
    worked |= commons_.links.poll_active([&](TcpLink& link) { return link.poll(sink); });
    needs_poll.raise_if(commons_.needs_epoll || needed_epoll_);
    return worked;
  }

  void flush() override {
    while (TcpLink* const link = commons_.holding.first()) link->flush();
  }

  void attend(Time now) override {
    for (Listener& listener : listeners_) listener.attend(now);
    if (now < cool_at_) return;
    cool_at_ = now + cooling_interval;
    needed_epoll_ = std::exchange(commons_.needs_epoll, false);
    commons_.links.active().for_each([](TcpLink& link) { link.cool_if_idle(); });
  }

  void disarm() override { commons_.armed = false; }

  // A link that is not watched is hot, and so is active.
  Time arm(Time /*now*/) override {
    commons_.armed = true;
    commons_.links.active().for_each([](TcpLink& link) { link.watch(); });
    Time until = never;
    for (const Listener& listener : listeners_) until = std::min(until, listener.resting_until());
    return until;
  }

 private:
  [[nodiscard]] bool has_loopback(bool v6) const {
    return devices_.find(os::loopback_ip(v6)) != nullptr;
  }

  // The place in the address of the greater identity comes first in a pair's number.
  void add_pairs(const wire::AddressInfo& peer, std::vector<Lane>& lanes) const {
    const std::vector<wire::Ip>& own = devices_.published();
    if (own.size() + peer.ips.size() <= 2) return;
    const os::Routes routes;
    const std::vector<tcp::Pair> pairs = tcp::pair_up(own, peer.ips, [&](tcp::Pair pair) {
      return routes.lead(own[pair.ours], peer.ips[pair.theirs],
                         devices_.find(own[pair.ours])->device->name);
    });
    if (pairs.size() < 2) return;
    for (tcp::Pair pair : pairs) {
      if (peer.identity > commons_.services.identity) std::swap(pair.ours, pair.theirs);
      lanes.push_back({.id = lane_id(Role::pair, 't', (pair.ours * wire::max_ips) + pair.theirs)});
    }
  }

  std::vector<Link*> connect_pair(const wire::AddressInfo& peer, Lane lane) {
    tcp::Pair pair{.ours = number_of(lane.id) / wire::max_ips,
                   .theirs = number_of(lane.id) % wire::max_ips};
    if (peer.identity > commons_.services.identity) std::swap(pair.ours, pair.theirs);
    if (pair.theirs >= peer.ips.size()) return {};  // a later handshake gave a shorter address
    const tcp::LocalIp& source = *devices_.find(devices_.published()[pair.ours]);
    std::vector<Link*> links(1);
    links[0] = &add_link(*source.device, [&](TcpLink& link) {
      link.dial(peer.ips[pair.theirs], peer.port,
                {.ip = source.ip, .interface = &source.device->name});
    });
    return links;
  }

  [[nodiscard]] std::vector<wire::Ip> targets(const wire::AddressInfo& peer, Lane lane) const {
    std::vector<wire::Ip> ips;
    if (peer.port == 0) return ips;
    if (lane.id == network_lane.id) {
      // On another host, an address that we have too is a container bridge's, and leads back here.
      std::ranges::copy_if(peer.ips, std::back_inserter(ips), [&](const wire::Ip& ip) {
        return devices_.source_for(ip) != nullptr &&
               (peer.host == commons_.services.host || devices_.find(ip) == nullptr);
      });
    } else if (peer.host == commons_.services.host) {
      const bool v4 = peer.loopback4 && has_loopback(false);
      if (v4 || (peer.loopback6 && has_loopback(true))) ips.push_back(os::loopback_ip(!v4));
    }
    return ips;
  }

  template <typename Prepare>
  TcpLink& add_link(const tcp::Device& intended, Prepare prepare) {
    return commons_.links.add(commons_, [&](TcpLink& link) {
      prepare(link);
      link.find_device(devices_, intended);
    });
  }

  [[gnu::noinline]] void accept_link(Sink& sink, os::Fd socket) {
    sink.on_opened(
        add_link(devices_.all().front(), [&](TcpLink& link) { link.adopt(std::move(socket)); }));
  }

  tcp::Devices devices_;
  tcp::Commons commons_;
  bool needed_epoll_ = false;  // in the interval before this one
  bool restricted_;
  bool control_only_;
  std::uint16_t port_ = 0;
  Time cool_at_{};
  std::list<Listener> listeners_;
};

}  // namespace

std::unique_ptr<Rail> make_tcp_rail(const Services& services, const TcpInterfaces& interfaces) {
  return std::make_unique<TcpRail>(services, interfaces);
}

}  // namespace polyrail::rail
