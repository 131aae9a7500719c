// A datagram endpoint's choice of rail, and its guard against use in a forked child.
#include <polyrail/datagram.h>

#include <algorithm>

#include "datagram/mailbox.h"
#include "datagram/ud.h"
#include "datagram/udp.h"
#include "runtime/host.h"

namespace polyrail {
namespace {

constexpr std::uint64_t longest_backlog = 16384;

std::unique_ptr<datagram::Carrier> open_carrier(const runtime::Host& host, std::uint64_t backlog) {
  if (backlog == 0 || backlog > longest_backlog) {
    throw Error(
        Status::invalid_argument,
        fmt::format("DatagramOptions::backlog is {}. Allowed: 1 to {}", backlog, longest_backlog));
  }
  if (const auto& ports = host.rails.rdma().ports(); !ports.empty()) {
    const auto efa =
        std::ranges::find_if(ports, [](const auto& port) { return port->nic.efa() != nullptr; });
    rail::rdma::Port& port = efa != ports.end() ? **efa : *ports.front();
    return datagram::make_ud_carrier(port, host.pinning.cache_of(port.nic), host.log, backlog);
  }
  if (host.rails.interfaces().selected.empty()) {
    throw Error(Status::unsupported,
                "datagrams need an efa, verbs or tcp rail, and none is available; see "
                "POLYRAIL_RAILS and `polyrail info`");
  }
  return datagram::make_udp_carrier(host.rails.interfaces(), backlog);
}

}  // namespace

DatagramEndpoint::DatagramEndpoint(const Context& context, const DatagramOptions& options) {
  runtime::Host& host = *context.host_;
  runtime::require_own(host.birth);
  mailbox_ =
      std::make_unique<datagram::Mailbox>(datagram::Surroundings{.owner = context.host_,
                                                                 .log = host.log,
                                                                 .gpus = host.gpus,
                                                                 .spin = host.settings.values.spin},
                                          open_carrier(host, options.backlog));
  host.log.write(LogLevel::info, "datagrams go by {}, with up to {} bytes", rail(), max_payload());
}

// In a child, the descriptors are closed already, and the device's queues are the parent's.
DatagramEndpoint::~DatagramEndpoint() {
  if (mailbox_ && mailbox_->birth.inherited()) std::ignore = mailbox_.release();
}

DatagramEndpoint::DatagramEndpoint(DatagramEndpoint&& other) noexcept = default;

DatagramEndpoint& DatagramEndpoint::operator=(DatagramEndpoint&& other) noexcept {
  DatagramEndpoint old(std::move(other));
  mailbox_.swap(old.mailbox_);
  return *this;
}

std::string DatagramEndpoint::rail() const { return mailbox_->carrier().name(); }

wire::DatagramAddress DatagramEndpoint::address() const noexcept { return mailbox_->address(); }

void DatagramEndpoint::check_address(ConstBytes address) { wire::decode_datagram_address(address); }

Peer DatagramEndpoint::add_peer(ConstBytes address) {
  runtime::require_own(mailbox_->birth);
  return mailbox_->add_peer(address);
}

Status DatagramEndpoint::remove_peer(Peer peer) noexcept {
  return mailbox_->birth.inherited() ? Status::forked : mailbox_->remove_peer(peer);
}

std::size_t DatagramEndpoint::max_payload(Peer to) const noexcept {
  return mailbox_->max_payload(to);
}

Status DatagramEndpoint::send(Peer to, ConstBytes payload) noexcept {
  return mailbox_->birth.inherited() ? Status::forked : mailbox_->send(to, payload);
}

Datagram DatagramEndpoint::receive(Bytes buffer, std::chrono::nanoseconds timeout) noexcept {
  if (mailbox_->birth.inherited()) return {.status = Status::forked};
  return mailbox_->receive(buffer, timeout);
}

int DatagramEndpoint::descriptor() const {
  runtime::require_own(mailbox_->birth);
  return mailbox_->carrier().descriptor();
}

Status DatagramEndpoint::arm() noexcept {
  if (mailbox_->birth.inherited()) return Status::forked;
  if (const Status health = mailbox_->carrier().health(); health != Status::ok) return health;
  return mailbox_->carrier().arm() ? Status::ok : Status::busy;
}

}  // namespace polyrail
