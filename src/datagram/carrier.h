// What moves a datagram endpoint's packets. It knows nothing of headers, secrets or peers.
#pragma once

#include <polyrail/operation.h>

#include <memory>
#include <optional>
#include <string>

#include "base/immovable.h"
#include "wire/datagram.h"

namespace polyrail::datagram {

// The way to one peer. It is destroyed before its carrier.
class Route : Immovable {
 public:
  virtual ~Route() = default;

  // The packet is within both ends' limits, and the caller's again on return.
  virtual Status send(ConstBytes packet) noexcept = 0;
};

class Carrier : Immovable {
 public:
  virtual ~Carrier() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  // Our address, but for its identity and secret.
  [[nodiscard]] virtual wire::DatagramAddressInfo describe() const = 0;
  // The peer is on our medium. Throws Error.
  virtual std::unique_ptr<Route> route_to(const wire::DatagramAddressInfo& peer) = 0;

  // The next packet, whole, which stays good until the next call of take().
  virtual std::optional<ConstBytes> take() noexcept = 0;
  // Not ok while the carrier cannot receive.
  [[nodiscard]] virtual Status health() const noexcept { return Status::ok; }

  [[nodiscard]] virtual int descriptor() const noexcept = 0;
  // True if the descriptor will be readable by the time a packet waits; false if one may wait now.
  [[nodiscard]] virtual bool arm() noexcept = 0;
};

}  // namespace polyrail::datagram
