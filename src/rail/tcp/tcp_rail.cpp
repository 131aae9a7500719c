#include "rail/tcp/tcp_rail.h"

#include <algorithm>
#include <list>

#include "rail/listener.h"
#include "rail/tcp/sockets.h"
#include "rail/tcp/tcp_link.h"

namespace polyrail::rail {
namespace {

using tcp::TcpLink;

constexpr Duration cooling_interval = std::chrono::milliseconds(20);

struct LocalIp {
  wire::Ip ip;
  Traffic* traffic = nullptr;
};

class TcpRail final : public Rail {
 public:
  TcpRail(const Services& services, const TcpInterfaces& interfaces)
      : commons_{.services = services, .links = LinkStore<TcpLink>(needs_poll)},
        restricted_(interfaces.restricted) {
    std::vector<wire::Ip> ips;
    for (const os::Interface& interface : interfaces.selected) {
      Traffic& traffic = services.add_traffic("tcp:" + interface.name);
      for (const wire::Ip& ip : interface.ips) {
        if (find_local(ip) != nullptr) continue;
        locals_.push_back({.ip = ip, .traffic = &traffic});
        ips.push_back(ip);
      }
    }
    tcp::Bound bound = restricted_ ? tcp::bind_only(ips) : tcp::bind_everywhere();
    port_ = bound.port;
    for (os::Fd& socket : bound.sockets)
      listeners_.emplace_back(services, std::move(socket), needs_poll);
  }

  [[nodiscard]] Traits traits() const override { return tcp::link_traits; }

  void describe(wire::Card& own) const override {
    own.port = port_;
    own.loopback4 = has_loopback(false);
    own.loopback6 = has_loopback(true);
    for (const LocalIp& local : locals_) {
      if (!os::is_loopback(local.ip) && own.ips.size() < wire::max_ips) own.ips.push_back(local.ip);
    }
  }

  [[nodiscard]] std::vector<Lane> lanes(const wire::Card& peer) const override {
    std::vector<Lane> found;
    for (const Lane lane : {lanes::loopback, lanes::network}) {
      if (!targets(peer, lane).empty()) found.push_back(lane);
    }
    return found;
  }

  std::vector<Link*> connect(const wire::Card& peer, Lane lane) override {
    const std::vector<wire::Ip> ips = targets(peer, lane);
    std::vector<Link*> links;
    links.reserve(ips.size());
    try {
      for (const wire::Ip& ip : ips) {
        const auto from = restricted_ ? std::optional(source_for(ip)->ip) : std::nullopt;
        links.push_back(&add_link([&](TcpLink& link) { link.dial(ip, peer.port, from); }));
      }
    } catch (const std::bad_alloc&) {
      for (Link* const link : links) link->close();
      throw;
    }
    return links;
  }

  bool poll(Sink& sink) override {
    ++commons_.polls;
    commons_.links.reap();
    if (commons_.needs_epoll || needed_epoll_) commons_.services.poller.dispatch();
    bool worked = accept_links(sink);
    worked |= commons_.links.poll_active([&](TcpLink& link) { return link.poll(sink); });
    needs_poll |= commons_.needs_epoll || needed_epoll_;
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

  Time arm(Time /*now*/) override {
    Time until = never;
    for (const Listener& listener : listeners_) until = std::min(until, listener.resting_until());
    return until;
  }

 private:
  [[nodiscard]] const LocalIp* find_local(const wire::Ip& ip) const {
    const auto found =
        std::ranges::find_if(locals_, [&](const LocalIp& own) { return os::same_ip(own.ip, ip); });
    return found == locals_.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool has_loopback(bool v6) const {
    return find_local(os::loopback_ip(v6)) != nullptr;
  }

  // One of ours on the target's subnet, else any that might have a route to it, else null.
  [[nodiscard]] const LocalIp* source_for(const wire::Ip& target) const {
    const LocalIp* routed = nullptr;
    for (const LocalIp& local : locals_) {
      if (local.ip.v6 != target.v6 || os::is_loopback(local.ip) != os::is_loopback(target))
        continue;
      if (os::in_subnet(target, local.ip)) return &local;
      if (routed == nullptr) routed = &local;
    }
    return routed;
  }

  [[nodiscard]] std::vector<wire::Ip> targets(const wire::Card& peer, Lane lane) const {
    std::vector<wire::Ip> ips;
    if (peer.port == 0) return ips;
    if (lane.id == lanes::network.id) {
      std::ranges::copy_if(peer.ips, std::back_inserter(ips),
                           [&](const wire::Ip& ip) { return source_for(ip) != nullptr; });
    } else if (peer.host == commons_.services.host) {
      const bool v4 = peer.loopback4 && has_loopback(false);
      if (v4 || (peer.loopback6 && has_loopback(true))) ips.push_back(os::loopback_ip(!v4));
    }
    return ips;
  }

  // A link counts toward the interface that has its local address. One whose address appeared
  // after the context was made counts toward the first.
  template <typename Prepare>
  TcpLink& add_link(Prepare prepare) {
    return commons_.links.add(commons_, [&](TcpLink& link) {
      prepare(link);
      const LocalIp* const local = find_local(link.local_ip());
      link.traffic = (local != nullptr ? *local : locals_.front()).traffic;
    });
  }

  bool accept_links(Sink& sink) {
    bool accepted = false;
    for (Listener& listener : listeners_) {
      if (!listener.ready()) continue;
      for (int count = 0; count < accepts_per_poll; ++count) {
        os::Fd socket = listener.accept();
        if (!socket) break;
        accepted = true;
        sink.on_accepted(add_link([&](TcpLink& link) { link.adopt(std::move(socket)); }));
      }
    }
    return accepted;
  }

  tcp::Commons commons_;
  bool needed_epoll_ = false;  // in the interval before this one
  bool restricted_;
  std::uint16_t port_ = 0;
  Time cool_at_{};
  std::vector<LocalIp> locals_;
  std::list<Listener> listeners_;
};

}  // namespace

std::unique_ptr<Rail> make_tcp_rail(const Services& services, const TcpInterfaces& interfaces) {
  return std::make_unique<TcpRail>(services, interfaces);
}

}  // namespace polyrail::rail
