#include "endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include "endpoint_options.h"
#include "hints.h"
#include "memory_region.h"
#include "name.h"
#include "offer.h"
#include "transfers.h"

namespace polyrail::fi {
namespace {

int get_name(fid_t handle, void* name, std::size_t* size) noexcept {
  return guarded([&] {
    // An endpoint's address never changes, so this needs no lock.
    const Name ours = Endpoint::of(handle).native.address().compact();
    return copy_name(ours, name, given(size)) ? 0 : -FI_ETOOSMALL;
  });
}

// Whether or not anything is cancelled, the operation's own completion tells.
ssize_t cancel(fid_t handle, void* context) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  const Guard guard(endpoint.lock);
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

fi_ops_cm connection_calls{.size = sizeof(fi_ops_cm),
                           .setname = absent,
                           .getname = get_name,
                           .getpeer = absent,
                           .connect = absent,
                           .listen = absent,
                           .accept = absent,
                           .reject = absent,
                           .shutdown = absent,
                           .join = absent};

fi_ops_collective collective_calls{.size = sizeof(fi_ops_collective),
                                   .barrier = absent,
                                   .broadcast = absent,
                                   .alltoall = absent,
                                   .allreduce = absent,
                                   .allgather = absent,
                                   .reduce_scatter = absent,
                                   .reduce = absent,
                                   .scatter = absent,
                                   .gather = absent,
                                   .msg = absent,
                                   .barrier2 = absent};

std::uint64_t capabilities_of(const fi_info* info, const Domain& domain) {
  require_offered(given(info), FI_EINVAL);
  require((info->caps & FI_RMA_EVENT) == 0 || domain.counts_remote_access, FI_EINVAL,
          "FI_RMA_EVENT needs a domain that was opened with it");
  return with_implied(info->caps != 0 ? info->caps : interfaces);
}

}  // namespace

Endpoint::Endpoint(Domain& owner, const fi_info* info, void* context)
    : Object(FI_CLASS_EP, context),
      domain(use(owner)),
      lock(owner.lock),
      capabilities(capabilities_of(info, owner)),
      native(owner.context),
      transmit_flags(info->tx_attr != nullptr ? info->tx_attr->op_flags : 0),
      receive_flags(info->rx_attr != nullptr ? info->rx_attr->op_flags : 0),
      fenced(info->tx_attr != nullptr && (info->tx_attr->msg_order & fenced_orders) != 0) {
  ops = &endpoint_calls;
  cm = &connection_calls;
  msg = &message_calls;
  tagged = &tagged_calls;
  rma = &rma_calls;
  atomic = &atomic_calls;
  collective = &collective_calls;

  const Guard guard(lock);
  require(owner.counting_endpoint == nullptr, FI_EOPNOTSUPP,
          "an endpoint that counts remote reads or writes must be the only one of its domain");
  ++owner.endpoints;
}

// What the application still expects to hear of is dropped, as fi_endpoint(3) says. What it has
// been let go of, such as an injected message, gets up to the peer timeout to arrive.
void Endpoint::close() {
  {
    const Guard guard(lock);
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
    if (operation.reported) {
      native.cancel({.id = operation.request, .status = Status::ok}, {.force = true});
    }
    return false;
  });
  // Now, while the operations' copies of their payloads are still there.
  const polyrail::Endpoint closing(std::move(native));
}

void Endpoint::bind(fid_t other, std::uint64_t flags) {
  const Guard guard(lock);
  require(!enabled_, FI_EOPBADSTATE, "bind before fi_enable()");
  if (auto* const queue = member_of<CompletionQueue>(*domain, other)) {
    bind_queue(*queue, flags);
  } else if (auto* const counter = member_of<Counter>(*domain, other)) {
    bind_counter(*counter, flags);
  } else if (auto* const addresses = member_of<AddressVector>(*domain, other)) {
    require(!addresses_, FI_EINVAL, "an address vector is bound already");
    addresses_ = use(*addresses);
  } else {
    bind_event_queue(events_, other);
  }
}

void Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
  require_known_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION);
  const bool transmit = (flags & FI_TRANSMIT) != 0;
  const bool receive = (flags & FI_RECV) != 0;
  require(transmit || receive, FI_EBADFLAGS, "a queue is bound for FI_TRANSMIT or FI_RECV");
  require(!(transmit && sends.queue) && !(receive && receives.queue), FI_EINVAL,
          "a completion queue is bound for that already");
  for (Route* const route : {&sends, &receives, &reads, &writes}) {
    if (!(route == &receives ? receive : transmit)) continue;
    route->queue = use(queue);
    route->implied = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
  }
}

void Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
  constexpr std::uint64_t remote = FI_REMOTE_READ | FI_REMOTE_WRITE;
  require_known_flags(flags, FI_SEND | FI_RECV | FI_READ | FI_WRITE | remote);
  const std::array<std::pair<std::uint64_t, Use<Counter>*>, 6> places{
      {{FI_SEND, &sends.counter},
       {FI_RECV, &receives.counter},
       {FI_READ, &reads.counter},
       {FI_WRITE, &writes.counter},
       {FI_REMOTE_READ, &remote_reads_},
       {FI_REMOTE_WRITE, &remote_writes_}}};
  for (const auto& [flag, place] : places) {
    require((flags & flag) == 0 || !*place, FI_EINVAL, "a counter is bound for that already");
  }
  // Without FI_RMA_EVENT, what peers do is not counted.
  const bool counts_remote = (flags & remote) != 0 && domain->counts_remote_access;
  require(!counts_remote || domain->endpoints == 1, FI_EOPNOTSUPP,
          "only the sole endpoint of a domain counts remote access: bind the counter to a region");
  for (const auto& [flag, place] : places) {
    if ((flags & flag) != 0) *place = use(counter);
  }
  if (!counts_remote) return;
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

void Endpoint::control(int command, void* argument) {
  const Guard guard(lock);
  if (command == FI_ENABLE) return enable();
  require(command == FI_GETOPSFLAG || command == FI_SETOPSFLAG, FI_ENOSYS,
          "an endpoint has no such command");
  auto& flags = argument_of<std::uint64_t>(argument);
  const std::uint64_t side = flags & (FI_TRANSMIT | FI_RECV);
  require(side == FI_TRANSMIT || side == FI_RECV, FI_EINVAL, "give FI_TRANSMIT or FI_RECV");
  std::uint64_t& defaults = side == FI_RECV ? receive_flags : transmit_flags;
  if (command == FI_GETOPSFLAG) {
    flags = defaults;
    return;
  }
  require_known_flags(flags, side | (side == FI_RECV ? receive_defaults : transmit_defaults));
  defaults = flags & ~side;
  choose_ways();
}

void Endpoint::choose_ways() noexcept {
  const auto choose = [&](Route& route, std::uint64_t flags) {
    route.express = route.open && !route.counter &&
                    ((flags | route.implied) & (FI_COMPLETION | FI_INJECT)) == FI_COMPLETION;
  };
  // Other threads look at these before they take the lock.
  if (lock.needed()) return;
  choose(sends, transmit_flags);
  choose(receives, receive_flags);
  level = level_for(transmit_flags);
}

std::array<Reporter*, 8> Endpoint::reporters() const noexcept {
  return {sends.queue.get(),   receives.queue.get(), sends.counter.get(), receives.counter.get(),
          reads.counter.get(), writes.counter.get(), remote_reads_.get(), remote_writes_.get()};
}

void Endpoint::enable() {
  if (enabled_) return;
  const std::array<std::pair<std::uint64_t, Route*>, 4> routes{
      {{FI_SEND, &sends}, {FI_RECV, &receives}, {FI_READ, &reads}, {FI_WRITE, &writes}}};
  for (const auto& [capability, route] : routes) {
    require((capabilities & capability) == 0 || route->queue, FI_ENOCQ,
            "bind a completion queue for each direction that the endpoint is capable of");
  }
  require(addresses_ != nullptr, FI_ENOAV, "bind an address vector first");
  try {
    addresses_->attach(peers);
    for (Reporter* const reporter : reporters()) {
      if (reporter != nullptr) reporter->add_source(*this);
    }
  } catch (...) {
    disable();
    throw;
  }
  for (const auto& [capability, route] : routes) route->open = (capabilities & capability) != 0;
  enabled_ = true;
  choose_ways();
}

void Endpoint::disable() noexcept {
  if (addresses_) addresses_->detach(peers);
  for (Reporter* const reporter : reporters()) {
    if (reporter != nullptr) reporter->remove_source(*this);
  }
}

int Endpoint::wait_descriptor() {
  if (descriptor_ < 0) descriptor_ = native.descriptor();
  return descriptor_;
}

// All its queues and counters share the one descriptor. An attempt that fails has cleared it, and
// left it unarmed for those who sleep on the others.
bool Endpoint::arm() noexcept {
  if (native.arm() != Status::busy) return true;
  for (Reporter* const reporter : reporters()) {
    if (reporter != nullptr) reporter->announce();
  }
  return false;
}

}  // namespace polyrail::fi
