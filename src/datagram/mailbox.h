// What a DatagramEndpoint is on any carrier: its secret, its peers, and its way of waiting.
#pragma once

#include <polyrail/datagram.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "base/log.h"
#include "base/time.h"
#include "datagram/carrier.h"
#include "datagram/signing.h"
#include "device/placement.h"
#include "os/fork.h"

namespace polyrail::datagram {

// These are the parts of its context that a mailbox uses. `owner` keeps them alive.
struct Surroundings {
  std::shared_ptr<const void> owner;
  const Log& log;
  device::Locator& gpus;
  Duration spin;
};

class Mailbox {
 public:
  // Throws Error.
  Mailbox(Surroundings surroundings, std::unique_ptr<Carrier> carrier);

  [[nodiscard]] Carrier& carrier() const noexcept { return *carrier_; }
  [[nodiscard]] const wire::DatagramAddress& address() const noexcept { return address_; }

  // These do what the functions of DatagramEndpoint with the same names do.
  Peer add_peer(ConstBytes address);
  Status remove_peer(Peer peer) noexcept;
  [[nodiscard]] std::size_t max_payload(Peer to) const noexcept;
  Status send(Peer to, ConstBytes payload) noexcept;
  Datagram receive(Bytes buffer, Duration timeout) noexcept;

  const os::Birth birth;

 private:
  struct Record {
    std::unique_ptr<Route> route;  // null while the index is vacant
    SigningKey key;
    std::uint64_t identity = 0;
    std::uint32_t generation = 1;
    std::uint16_t max_payload = 0;
  };

  [[nodiscard]] const Record* find(Peer peer) const noexcept;
  [[nodiscard]] Status check(ConstBytes buffer) const noexcept;
  Datagram try_receive(Bytes buffer) noexcept;
  bool admits(ConstBytes packet) noexcept;

  const Surroundings surroundings_;
  const std::unique_ptr<Carrier> carrier_;
  const wire::DatagramAddressInfo address_info_;
  const wire::DatagramAddress address_;
  const SigningKey key_;
  std::vector<std::byte> outgoing_;  // our header, and room for a payload
  std::vector<Record> records_;
  std::vector<std::uint32_t> vacant_;  // has room for all, so that removing allocates nothing
  std::unordered_map<std::uint64_t, Peer> by_identity_;
  bool told_of_strangers_ = false;
};

}  // namespace polyrail::datagram
