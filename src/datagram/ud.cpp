#include "datagram/ud.h"

#include <sys/timerfd.h>

#include "datagram/ud_pair.h"
#include "os/fd.h"
#include "rail/rdma/gids.h"

namespace polyrail::datagram {
namespace {

namespace rdma = rail::rdma;

// With the route header, such a packet fits the 16 bits that EFA has for a receive's length.
constexpr std::size_t longest_ud_packet = 32768;
constexpr long tick_nanoseconds = 1'000'000;

wire::Medium medium_of(wire::Fabric fabric) {
  if (fabric == wire::Fabric::efa) return wire::Medium::efa;
  return fabric == wire::Fabric::roce ? wire::Medium::roce : wire::Medium::infiniband;
}

// EFA's MTU is larger than any that `mtu` can name.
std::size_t packet_bytes_of(const rdma::PortState& state) {
  if (state.fabric != wire::Fabric::efa)
    return std::size_t{128} << static_cast<unsigned>(state.mtu);
  return std::min<std::size_t>(state.max_message, longest_ud_packet);
}

rdma::PortState active_state(rdma::Port& port) {
  rdma::PortState state = port.state();
  if (state.why_down.empty()) return state;
  throw Error(Status::device_error, state.why_down);
}

class UdRoute final : public Route {
 public:
  UdRoute(UdPair& pair, UdTarget target) noexcept : pair_(pair), target_(std::move(target)) {}

  Status send(ConstBytes packet) noexcept override { return pair_.send(target_, packet); }

 private:
  UdPair& pair_;
  UdTarget target_;
};

class UdCarrier final : public Carrier {
 public:
  UdCarrier(rdma::Port& port, memory::RegistrationCache& cache, const Log& log, std::size_t backlog)
      : port_(port),
        state_(active_state(port)),
        channel_(port.nic),
        pair_(port, cache, channel_, log, packet_bytes_of(state_), backlog) {
    if (pair_.arrivals().get()->channel != nullptr) return;
    tick_ = os::Fd::open([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); });
    if (!tick_) os::throw_error("cannot make a timer");
    log.write(LogLevel::info, "{} cannot wake a sleeper, so a wait looks every millisecond",
              port.name);
  }

  [[nodiscard]] std::string name() const override { return port_.name; }

  [[nodiscard]] wire::DatagramAddressInfo describe() const override {
    const std::size_t payload = packet_bytes_of(state_) - sizeof(wire::DatagramHeader);
    return {.medium = medium_of(state_.fabric),
            .max_payload = static_cast<std::uint16_t>(payload),
            .ud = {.gid = state_.gid,
                   .queue_pair = pair_.number(),
                   .qkey = pair_.qkey(),
                   .lid = state_.lid}};
  }

  std::unique_ptr<Route> route_to(const wire::DatagramAddressInfo& peer) override {
    const wire::UdPlace& place = peer.ud;
    const auto refuse = [&](Status status, std::string_view why) {
      return Error(status,
                   fmt::format("{} at {} cannot reach {}: {}", port_.name,
                               rdma::to_string(state_.gid), rdma::to_string(place.gid), why));
    };
    if (rdma::ip_of(place.gid).v6 != rdma::ip_of(state_.gid).v6) {
      throw refuse(Status::peer_unreachable, "give both interfaces an IP address of one family");
    }
    try {
      return std::make_unique<UdRoute>(
          pair_, UdTarget{std::make_shared<rdma::AddressHandle>(port_, place.gid, place.lid),
                          place.queue_pair, place.qkey});
    } catch (const Error& error) {
      throw refuse(error.status(), error.what());
    }
  }

  std::optional<ConstBytes> take() noexcept override { return pair_.take(); }

  [[nodiscard]] Status health() const noexcept override {
    return pair_.is_broken() || deaf_ ? Status::device_error : Status::ok;
  }

  [[nodiscard]] int descriptor() const noexcept override {
    return tick_ ? tick_.get() : channel_.descriptor();
  }

  // Only what arrives after the arming makes an event, so the check for a packet comes last.
  bool arm() noexcept override {
    if (tick_) {
      const itimerspec once{.it_interval = {}, .it_value = {0, tick_nanoseconds}};
      timerfd_settime(tick_.get(), 0, &once, nullptr);
    } else {
      channel_.clear();
      deaf_ = !pair_.arrivals().arm();
    }
    return !pair_.has_packet() && health() == Status::ok;
  }

 private:
  rdma::Port& port_;
  const rdma::PortState state_;  // as our address has it
  rdma::CompletionChannel channel_;
  UdPair pair_;
  os::Fd tick_;        // a timer, where the device has no notifications
  bool deaf_ = false;  // the device has refused to arm a notification
};

}  // namespace

// There is no fall-back to UDP, which peers on the device could not follow.
std::unique_ptr<Carrier> make_ud_carrier(rdma::Port& port, memory::RegistrationCache& cache,
                                         const Log& log, std::size_t backlog) try {
  return std::make_unique<UdCarrier>(port, cache, log, backlog);
} catch (const Error& error) {
  throw Error(error.status(),
              fmt::format("no datagrams on {}: {}. POLYRAIL_RAILS can select another rail",
                          port.name, error.what()));
}

}  // namespace polyrail::datagram
