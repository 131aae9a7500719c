// What moves a datagram endpoint's packets. It knows nothing of headers, secrets or peers.
#pragma once

#include <polyrail/operation.h>

#include <memory>
#include <optional>
#include <string>

#include "base/immovable.h"
#include "wire/datagram.h"

namespace polyrail::datagram {

// A route is the way to one peer. It is destroyed before its carrier.
class Route : Immovable {
 public:
  virtual ~Route() = default;

  // The packet must be within both ends' limits. The caller may reuse it on return.
  virtual Status send(ConstBytes packet) noexcept = 0;
};

class Carrier : Immovable {
 public:
  virtual ~Carrier() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  // Returns our address, but for its identity and secret.
  [[nodiscard]] virtual wire::DatagramAddressInfo describe() const = 0;
  // The peer must be on our medium. Throws Error.
  virtual std::unique_ptr<Route> route_to(const wire::DatagramAddressInfo& peer) = 0;

  // Returns the next packet, whole, which stays valid until the next call of take().
  virtual std::optional<ConstBytes> take() noexcept = 0;
  // Returns a failure for as long as the carrier cannot receive.
  [[nodiscard]] virtual Status health() const noexcept { return Status::ok; }

  [[nodiscard]] virtual int descriptor() const noexcept = 0;
  // Returns true if the descriptor will be readable by the time a packet waits, and false if a
  // packet may be waiting now.
  [[nodiscard]] virtual bool arm() noexcept = 0;
};

}  // namespace polyrail::datagram
