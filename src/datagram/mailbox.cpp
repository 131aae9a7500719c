#include "datagram/mailbox.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/bytes.h"
#include "cuda/presence.h"
#include "os/poller.h"
#include "os/system.h"

namespace polyrail::datagram {
namespace {

constexpr std::size_t most_peers = std::size_t{1} << 24U;
// At most this many foreign packets are dropped between looks at the clock, so that a flood of them
// cannot keep a call from returning.
constexpr int most_strangers = 64;
// After spinning this long we yield, since the thread that we wait for may need our core.
constexpr Duration spin_before_yielding = std::chrono::microseconds(4);

wire::DatagramAddressInfo new_address_info(const Carrier& carrier) {
  wire::DatagramAddressInfo info = carrier.describe();
  info.identity = os::random_number();
  os::fill_random(info.secret);
  return info;
}

}  // namespace

Mailbox::Mailbox(Surroundings surroundings, std::unique_ptr<Carrier> carrier)
    : surroundings_(std::move(surroundings)),
      carrier_(std::move(carrier)),
      address_info_(new_address_info(*carrier_)),
      address_(wire::encode_datagram_address(address_info_)),
      key_(address_info_.secret),
      outgoing_(sizeof(wire::DatagramHeader) + address_info_.max_payload) {
  wire::DatagramHeader header;
  store(header.sender.data(), address_info_.identity);
  store(outgoing_.data(), header);
}

Peer Mailbox::add_peer(ConstBytes address) {
  const wire::DatagramAddressInfo remote = wire::decode_datagram_address(address);
  if (const auto known = by_identity_.find(remote.identity); known != by_identity_.end()) {
    return known->second;
  }
  if (remote.medium != address_info_.medium) {
    throw Error(Status::peer_unreachable,
                fmt::format("the peer's datagrams go by {} and ours by {}; choose the same kind of "
                            "rail at both ends with POLYRAIL_RAILS, where tcp stands for UDP",
                            wire::name_of(remote.medium), wire::name_of(address_info_.medium)));
  }
  std::unique_ptr<Route> route = carrier_->route_to(remote);
  if (vacant_.empty()) {
    if (records_.size() == most_peers) {
      throw Error(Status::out_of_resources, "the endpoint has too many peers; remove some");
    }
    vacant_.reserve(std::bit_ceil(records_.size() + 1));
    records_.emplace_back();
    vacant_.push_back(static_cast<std::uint32_t>(records_.size() - 1));
  }
  Record& record = records_[vacant_.back()];
  const Peer peer{.index = vacant_.back(), .generation = record.generation};
  by_identity_.emplace(remote.identity, peer);
  vacant_.pop_back();
  record.route = std::move(route);
  record.key = SigningKey(remote.secret);
  record.identity = remote.identity;
  record.max_payload = std::min(remote.max_payload, address_info_.max_payload);
  return peer;
}

const Mailbox::Record* Mailbox::find(Peer peer) const noexcept {
  if (peer.index >= records_.size()) return nullptr;
  const Record& record = records_[peer.index];
  return record.route && record.generation == peer.generation ? &record : nullptr;
}

Status Mailbox::remove_peer(Peer peer) noexcept {
  if (find(peer) == nullptr) return Status::unknown_peer;
  Record& record = records_[peer.index];
  by_identity_.erase(record.identity);
  record.route.reset();
  ++record.generation;
  vacant_.push_back(peer.index);
  return Status::ok;
}

std::size_t Mailbox::max_payload(Peer to) const noexcept {
  if (to == any_peer) return address_info_.max_payload;
  const Record* const record = find(to);
  return record != nullptr ? record->max_payload : 0;
}

// Copying GPU memory with the CPU would end the process.
Status Mailbox::check(ConstBytes buffer) const noexcept try {
  if (buffer.data() == nullptr && !buffer.empty()) return Status::invalid_argument;
  if (cuda::is_surely_absent() || buffer.empty()) return Status::ok;
  return surroundings_.gpus.locate(buffer, MemoryKind::detect) ? Status::unsupported : Status::ok;
} catch (const Error& error) {
  return error.status();
} catch (const std::bad_alloc&) {
  return Status::out_of_resources;
}

Status Mailbox::send(Peer to, ConstBytes payload) noexcept {
  const Record* const record = find(to);
  if (record == nullptr) return Status::unknown_peer;
  if (payload.size() > record->max_payload) return Status::invalid_argument;
  if (const Status status = check(payload); status != Status::ok) return status;
  const Bytes packet = Bytes(outgoing_).first(sizeof(wire::DatagramHeader) + payload.size());
  copy_bytes(packet.last(payload.size()).data(), payload.data(), payload.size());
  record->key.sign(packet);
  return record->route->send(packet);
}

bool Mailbox::admits(ConstBytes packet) noexcept {
  if (packet.size() >= sizeof(wire::DatagramHeader) &&
      packet.size() - sizeof(wire::DatagramHeader) <= address_info_.max_payload &&
      load<wire::DatagramHeader>(packet.data()).version == wire::DatagramHeader::current_version &&
      key_.has_signed(packet)) {
    return true;
  }
  if (!std::exchange(told_of_strangers_, true)) {
    surroundings_.log.write(
        LogLevel::info,
        "dropped a packet that is no datagram for this endpoint; its sender "
        "may have an old address, or run another release. Further ones are not logged");
  }
  return false;
}

Datagram Mailbox::try_receive(Bytes buffer) noexcept {
  for (int strangers = 0; strangers < most_strangers; ++strangers) {
    const std::optional<ConstBytes> packet = carrier_->take();
    if (!packet) break;
    if (!admits(*packet)) continue;
    const auto sender = by_identity_.find(
        load<std::uint64_t>(packet->data() + offsetof(wire::DatagramHeader, sender)));
    const ConstBytes payload = packet->subspan(sizeof(wire::DatagramHeader));
    const std::size_t stored = std::min(payload.size(), buffer.size());
    copy_bytes(buffer.data(), payload.data(), stored);
    return {.status = stored == payload.size() ? Status::ok : Status::truncated,
            .peer = sender != by_identity_.end() ? sender->second : any_peer,
            .bytes = stored,
            .message_bytes = payload.size()};
  }
  const Status health = carrier_->health();
  return {.status = health == Status::ok ? Status::timed_out : health};
}

Datagram Mailbox::receive(Bytes buffer, Duration timeout) noexcept {
  if (const Status status = check(buffer); status != Status::ok) return {.status = status};
  Datagram datagram = try_receive(buffer);
  if (datagram.status != Status::timed_out || timeout <= Duration::zero()) return datagram;
  const Time start = os::now();
  const Time deadline = after(start, timeout);
  for (Time now = start; now < deadline && datagram.status == Status::timed_out; now = os::now()) {
    if (now - start >= surroundings_.spin) {
      pollfd readable{.fd = carrier_->descriptor(), .events = POLLIN, .revents = 0};
      if (carrier_->arm()) os::sleep_until({&readable, 1}, deadline);
    } else if (now - start >= spin_before_yielding) {
      std::this_thread::yield();
    }
    datagram = try_receive(buffer);
  }
  return datagram;
}

}  // namespace polyrail::datagram
