#include "endpoint.h"

#include "endpoint_options.h"
#include "memory_region.h"
#include "name.h"
#include "offer.h"
#include "transfers.h"
#include "usage.h"

namespace polyrail::fi {
namespace {

// An endpoint's address never changes, so this needs no lock.
Name reliable_name(fid_t handle) { return Endpoint::of(handle).native.address().compact(); }

// The operation's own completion tells whether it was cancelled. The search is linear, since an
// index by context would cost every operation more than it saves the few that are cancelled.
ssize_t cancel(fid_t handle, void* context) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  const ControlGuard guard(endpoint.lock);
  if (context == nullptr) return 0;
  endpoint.operations.search([&](const Pending& operation) {
    return operation.context == context &&
           endpoint.native.cancel({.id = operation.request, .status = Status::ok}) == Status::ok;
  });
  return 0;
}

fi_ops_ep endpoint_calls{.size = sizeof(fi_ops_ep),
                         .cancel = cancel,
                         .getopt = get_option,
                         .setopt = set_option,
                         .tx_ctx = absent,
                         .rx_ctx = absent,
                         .rx_size_left = absent,
                         .tx_size_left = absent};

}  // namespace

Endpoint::Endpoint(Domain& owner, const fi_info* info, void* context)
    : Object(FI_CLASS_EP, context),
      AnyEndpoint(owner, info),
      native(owner.context, {.announce_losses = true, .quiet_only = true}),
      fenced(info->tx_attr != nullptr && (info->tx_attr->msg_order & fenced_orders) != 0) {
  ops = &endpoint_calls;
  cm = &connection_calls<reliable_name>;
  msg = &message_calls;
  tagged = &tagged_calls;
  rma = &rma_calls;
  atomic = &atomic_calls;
  collective = &collective_calls;

  const ControlGuard guard(lock);
  require(owner.counting_endpoint == nullptr, FI_EOPNOTSUPP,
          "an endpoint that counts remote reads or writes must be the only one of its domain");
  ++owner.endpoints;
  frontends::note_opened();
}

// No operation gets an entry any more, as fi_endpoint(3) says, so there is no point in a receive or
// a read. Whatever has been accepted for a peer arrives: the library's endpoint waits for that.
void Endpoint::close() {
  {
    const ControlGuard guard(lock);
    disable();
    --domain->endpoints;
    if (domain->counting_endpoint == this) {
      for (const auto& [key, region] : domain->regions) {
        if (region != nullptr) stop_following(region->region);
      }
      domain->counting_endpoint = nullptr;
    }
  }
  operations.search([&](const Pending& operation) {
    if (operation.flags == (FI_RMA | FI_READ)) {
      native.cancel({.id = operation.request, .status = Status::ok}, {.force = true});
    }
    return false;
  });
  // The library's endpoint closes now, while the operations' copies of their payloads exist.
  // Unlike close(), its destructor also waits for a stopped peer that may yet write to a buffer.
  polyrail::Endpoint closing(std::move(native));
  // Bytes count only once they have left. An endpoint that takes longer than this counts as used.
  if (closing.drain(std::chrono::milliseconds(100)) == Status::ok) frontends::note_closed(closing);
}

void Endpoint::count_remote_access() {
  domain->counting_endpoint = this;
  for (const auto& [key, region] : domain->regions) {
    if (region != nullptr) follow(region->region);
  }
}

void Endpoint::follow(const Region& region) {
  if (remote_reads_) remote_reads_->follow(region, Counter::to_endpoint, FI_REMOTE_READ);
  if (remote_writes_) remote_writes_->follow(region, Counter::to_endpoint, FI_REMOTE_WRITE);
}

void Endpoint::stop_following(const Region& region) noexcept {
  if (remote_reads_) remote_reads_->stop_following(region, Counter::to_endpoint);
  if (remote_writes_) remote_writes_->stop_following(region, Counter::to_endpoint);
}

int Endpoint::wait_descriptor() {
  if (descriptor_ < 0) descriptor_ = native.descriptor();
  return descriptor_;
}

// The endpoint's queues and counters share one descriptor. An attempt that fails has cleared it,
// and left it unarmed for those who sleep on the others.
bool Endpoint::arm() noexcept {
  if (native.arm() != Status::busy) return true;
  announce();
  return false;
}

}  // namespace polyrail::fi
