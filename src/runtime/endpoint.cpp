// An endpoint's life and its peers. Its other calls are in the *_calls.cpp beside this.
#include <polyrail/endpoint.h>

#include "engine/cancelling.h"
#include "engine/closing.h"
#include "engine/completions.h"
#include "engine/dialling.h"
#include "engine/gaps.h"
#include "runtime/calls.h"

namespace polyrail {

using engine::Engine;
using runtime::Driver;
using runtime::in_turn;

Endpoint::Endpoint(const Context& context, const EndpointOptions& options) {
  runtime::require_own(context.host_->birth);
  driver_ = std::make_unique<Driver>(context.host_, options);
}

// In a child, the driver's locks and memory are as some other thread left them. They are not
// touched.
Endpoint::~Endpoint() {
  if (driver_ && driver_->birth().inherited()) std::ignore = driver_.release();
}

Endpoint::Endpoint(Endpoint&& other) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint old(std::move(other));
  driver_.swap(old.driver_);
  return *this;
}

Address Endpoint::address() const {
  runtime::require_own(driver_->birth());
  return Address::from_bytes(wire::encode(driver_->engine.options.card));
}

Peer Endpoint::add_peer(const Address& address) {
  runtime::require_own(driver_->birth());
  const Driver::Turn turn(*driver_);
  if (turn.status() != Status::ok) throw Error(turn.status(), "the endpoint is closed");
  return engine::add_peer(driver_->engine, address.bytes());
}

Status Endpoint::remove_peer(Peer peer) noexcept {
  return in_turn(*driver_, [&](Engine& engine) { return engine::remove_peer(engine, peer); });
}

PeerInfo Endpoint::peer_info(Peer peer) const {
  runtime::require_own(driver_->birth());
  const Driver::Turn turn(*driver_);
  engine::PeerRecord* const record = driver_->engine.peers.find(peer);
  if (record == nullptr || record->standing == engine::Standing::vacant) {
    throw Error(Status::unknown_peer, "the peer was removed, or belongs to another endpoint");
  }
  return {.address = Address::from_bytes(record->address),
          .status = engine::tell_status(*record),
          .detail = record->detail ? *record->detail : std::string()};
}

Status Endpoint::cancel(Request request, const CancelOptions& options) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    engine::Op* const op = engine::find_request(engine, request.id);
    return op != nullptr ? engine::cancel(engine, *op, options.force) : Status::not_found;
  });
}

int Endpoint::descriptor() { return driver_->descriptor(); }

Status Endpoint::arm() noexcept { return driver_->arm(); }

Status Endpoint::drain(std::chrono::nanoseconds timeout) noexcept {
  return driver_->drain(timeout);
}

CloseReport Endpoint::close(std::chrono::nanoseconds timeout) noexcept {
  return driver_->close(timeout);
}

}  // namespace polyrail
