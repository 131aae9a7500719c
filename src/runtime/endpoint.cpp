// An endpoint's life and its peers. Its other calls are in the *_calls.cpp files.
#include <polyrail/endpoint.h>

#include "engine/closing.h"
#include "engine/core/completions.h"
#include "engine/core/naming.h"
#include "engine/core/upcalls.h"
#include "engine/lifecycle.h"
#include "engine/stream/gaps.h"
#include "runtime/calls.h"

namespace polyrail {

using engine::Engine;
using runtime::with_guard;
using runtime::Worker;

Endpoint::Endpoint(const Context& context, const EndpointOptions& options) {
  runtime::require_own(context.host_->birth);
  worker_ = std::make_unique<Worker>(context.host_, options);
}

// In a forked child, the worker's locks and memory are as some other thread left them, so they are
// not touched.
Endpoint::~Endpoint() {
  if (worker_ && worker_->birth().inherited()) std::ignore = worker_.release();
}

Endpoint::Endpoint(Endpoint&& other) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint old(std::move(other));
  worker_.swap(old.worker_);
  return *this;
}

Address Endpoint::address() const {
  runtime::require_own(worker_->birth());
  return Address::from_bytes(wire::encode(worker_->engine.options.info));
}

Peer Endpoint::add_peer(const Address& address) {
  runtime::require_own(worker_->birth());
  const Worker::Guard guard(*worker_);
  if (guard.status() != Status::ok) throw Error(guard.status(), "the endpoint is closed");
  return engine::add_peer(worker_->engine, address.bytes());
}

Status Endpoint::remove_peer(Peer peer) noexcept {
  return with_guard(*worker_, [&](Engine& engine) {
    engine::finish_gpu_messages(engine);
    return engine::remove_peer(engine, peer);
  });
}

Status Endpoint::forget_peer(Peer peer) noexcept {
  return with_guard(*worker_, [&](Engine& engine) {
    const engine::PeerRecord* const record = engine.peers.find(peer);
    if (record == nullptr) return Status::unknown_peer;
    if (record->channel) return Status::too_late;
    if (engine::has_unexpected(*record)) return Status::busy;
    engine::finish_gpu_messages(engine);
    return engine::remove_peer(engine, peer);
  });
}

PeerInfo Endpoint::peer_info(Peer peer) const {
  runtime::require_own(worker_->birth());
  const Worker::Guard guard(*worker_);
  engine::PeerRecord* const record = worker_->engine.peers.find(peer);
  if (record == nullptr || record->standing == engine::Standing::vacant) {
    throw Error(Status::unknown_peer, "the peer was removed, or belongs to another endpoint");
  }
  return {.address = Address::from_bytes(record->address),
          .status = engine::tell_status(*record),
          .detail = engine::detail_of(*record)};
}

Status Endpoint::peer_status(Peer peer) const noexcept {
  const Worker::Guard guard(*worker_);
  if (guard.status() == Status::forked) return Status::forked;
  const engine::PeerRecord* const record = worker_->engine.peers.find(peer);
  const bool known = record != nullptr && record->standing != engine::Standing::vacant;
  return known ? record->status : Status::unknown_peer;
}

Status Endpoint::cancel(Request request, const CancelOptions& options) noexcept {
  return with_guard(*worker_, [&](Engine& engine) {
    engine::Op* const op = engine::find_request(engine, request.id);
    return op != nullptr ? engine::cancel(engine, *op, options.force) : Status::not_found;
  });
}

bool Endpoint::is_unfenced(Request request) const noexcept {
  const Worker::Guard guard(*worker_);
  if (guard.status() == Status::forked) return false;
  const engine::Op* const op = engine::find_request(worker_->engine, request.id);
  if (op == nullptr) return false;
  // An op's result is current only while it has a notice or a completion.
  const bool reported = op->notice != engine::Notice::none || engine::has_completion(*op);
  return reported &&
         (op->result.status == Status::unfenced || op->result.operation == Operation::quiet);
}

int Endpoint::descriptor() { return worker_->descriptor(); }

Status Endpoint::arm() noexcept { return worker_->arm(); }

Status Endpoint::drain(std::chrono::nanoseconds timeout) noexcept {
  return worker_->drain(timeout);
}

CloseReport Endpoint::close(std::chrono::nanoseconds timeout) noexcept {
  return worker_->close(timeout);
}

}  // namespace polyrail
