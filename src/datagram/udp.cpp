#include "datagram/udp.h"

#include <fmt/core.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>

#include "os/netlink.h"
#include "os/poller.h"
#include "os/system.h"
#include "rail/tcp/sockets.h"

namespace polyrail::datagram {
namespace {

// Such a packet fills an Ethernet frame of 1,500 bytes under IPv6, so that it is seldom fragmented.
constexpr std::size_t udp_packet_bytes = 1500 - 40 - 8;

class UdpRoute final : public Route {
 public:
  UdpRoute(int socket, const os::SocketAddress& to) noexcept : socket_(socket), to_(to) {}

  Status send(ConstBytes packet) noexcept override {
    if (sendto(socket_, packet.data(), packet.size(), 0, to_.get(), to_.size()) >= 0)
      return Status::ok;
    if (errno == EAGAIN || errno == ENOBUFS || errno == EINTR) return Status::busy;
    return errno == ENOMEM ? Status::out_of_resources : Status::peer_unreachable;
  }

 private:
  int socket_;
  os::SocketAddress to_;
};

class UdpCarrier final : public Carrier {
 public:
  UdpCarrier(const rail::TcpInterfaces& interfaces, std::size_t backlog) {
    for (const os::Interface& interface : interfaces.selected) {
      for (const wire::Ip& ip : interface.ips) {
        if (place_of(ip)) continue;
        ips_.push_back(ip);
        interfaces_.push_back(interface.name);
      }
    }
    bound_ = interfaces.restricted ? rail::tcp::bind_only(ips_, SOCK_DGRAM)
                                   : rail::tcp::bind_everywhere(SOCK_DGRAM);
    if (bound_.sockets.size() > 1) poller_.emplace();
    // The kernel doubles this, for its own bookkeeping.
    const int room = static_cast<int>(backlog * udp_packet_bytes);
    for (const os::Fd& socket : bound_.sockets) {
      setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
      if (poller_ && !poller_->add(socket.get(), EPOLLIN, nullptr)) {
        os::throw_error("cannot make the datagram endpoint's descriptor");
      }
    }
  }

  [[nodiscard]] std::string name() const override { return "udp"; }

  [[nodiscard]] wire::DatagramAddressInfo describe() const override {
    wire::DatagramAddressInfo info{.medium = wire::Medium::udp,
                                   .max_payload = udp_packet_bytes - sizeof(wire::DatagramHeader)};
    info.udp.port = bound_.port;
    info.udp.host = host_;
    info.udp.loopback4 = place_of(os::loopback_ip(false)).has_value();
    info.udp.loopback6 = place_of(os::loopback_ip(true)).has_value();
    std::ranges::remove_copy_if(ips_, std::back_inserter(info.udp.ips), os::is_loopback);
    return info;
  }

  std::unique_ptr<Route> route_to(const wire::DatagramAddressInfo& peer) override {
    std::optional<Way> way = way_out(peer.udp);
    // Cloned machines share a host hash, so it counts only when nothing else leads to the peer.
    if (!way && peer.udp.host == host_) way = way_within(peer.udp);
    if (!way) {
      std::string listed;
      for (const wire::Ip& ip : peer.udp.ips) listed += ", " + os::to_string(ip);
      throw Error(Status::peer_unreachable,
                  fmt::format("no selected interface leads to the peer's IP addresses ({}); check "
                              "the routes, and POLYRAIL_RAILS at both ends",
                              listed.empty() ? "it has only loopback" : listed.substr(2)));
    }
    const os::Fd& socket = bound_.sockets[poller_ ? way->from : 0];
    return std::make_unique<UdpRoute>(socket.get(), os::SocketAddress(way->to, peer.udp.port));
  }

  // The sockets take turns, so that a busy one starves no other.
  std::optional<ConstBytes> take() noexcept override {
    for (std::size_t tried = 0; tried < bound_.sockets.size(); ++tried) {
      last_read_ = (last_read_ + 1) % bound_.sockets.size();
      const ssize_t size =
          recv(bound_.sockets[last_read_].get(), packet_.data(), packet_.size(), 0);
      if (size >= 0) return ConstBytes(packet_).first(static_cast<std::size_t>(size));
    }
    return std::nullopt;
  }

  [[nodiscard]] int descriptor() const noexcept override {
    return poller_ ? poller_->descriptor() : bound_.sockets.front().get();
  }
  // A socket is readable for as long as a packet waits.
  bool arm() noexcept override { return true; }

 private:
  struct Way {
    std::size_t from = 0;  // among our IP addresses
    wire::Ip to;
  };

  [[nodiscard]] std::optional<std::size_t> place_of(const wire::Ip& ip) const noexcept {
    for (std::size_t place = 0; place < ips_.size(); ++place) {
      if (os::same_ip(ips_[place], ip)) return place;
    }
    return std::nullopt;
  }

  // Finds a way to an address that we do not have ourselves: one on a subnet of ours, or else one
  // with a route.
  [[nodiscard]] std::optional<Way> way_out(const wire::UdpPlace& peer) const {
    std::vector<Way> ways;
    for (const wire::Ip& to : peer.ips) {
      const auto has_it = [&](const os::Interface& interface) {
        return std::ranges::any_of(interface.ips,
                                   [&](const wire::Ip& ip) { return os::same_ip(ip, to); });
      };
      if (std::ranges::any_of(all_interfaces_, has_it)) continue;
      for (std::size_t from = 0; from < ips_.size(); ++from) {
        if (ips_[from].v6 != to.v6 || os::is_loopback(ips_[from])) continue;
        if (os::in_subnet(to, ips_[from])) return Way{from, to};
        ways.push_back({from, to});
      }
    }
    if (ways.empty()) return std::nullopt;
    const os::Routes routes;
    const auto routed = std::ranges::find_if(ways, [&](const Way& way) {
      return routes.lead(ips_[way.from], way.to, interfaces_[way.from]);
    });
    return routed != ways.end() ? std::optional(*routed) : std::nullopt;
  }

  [[nodiscard]] std::optional<Way> way_within(const wire::UdpPlace& peer) const {
    std::vector<wire::Ip> ips;
    if (peer.loopback4) ips.push_back(os::loopback_ip(false));
    if (peer.loopback6) ips.push_back(os::loopback_ip(true));
    ips.insert(ips.end(), peer.ips.begin(), peer.ips.end());
    for (const wire::Ip& to : ips) {
      if (const std::optional<std::size_t> from = place_of(to)) return Way{*from, to};
    }
    return std::nullopt;
  }

  const std::uint32_t host_ = static_cast<std::uint32_t>(os::host_hash());
  const std::vector<os::Interface> all_interfaces_ = os::find_interfaces();  // selected or not
  std::vector<wire::Ip> ips_;
  std::vector<std::string> interfaces_;  // the interface of each of `ips_`
  rail::tcp::Bound bound_;               // one socket for each of `ips_`, or one for all
  std::optional<os::Poller> poller_;     // set if there are several sockets
  std::size_t last_read_ = 0;
  // The buffer has a spare byte, so that a packet that is too long shows as such.
  std::array<std::byte, udp_packet_bytes + 1> packet_{};
};

}  // namespace

std::unique_ptr<Carrier> make_udp_carrier(const rail::TcpInterfaces& interfaces,
                                          std::size_t backlog) {
  return std::make_unique<UdpCarrier>(interfaces, backlog);
}

}  // namespace polyrail::datagram
