#include "any_endpoint.h"

#include "hints.h"

namespace polyrail::fi {
namespace {

std::uint64_t capabilities_of(const fi_info* info, const Domain& domain) {
  require(&terms_for(given(info), domain.terms) == &domain.terms, FI_EINVAL,
          "the domain was opened for the other type of endpoint");
  require_offered(*info, domain.terms, FI_EINVAL);
  require((info->caps & FI_RMA_EVENT) == 0 || domain.counts_remote_access, FI_EINVAL,
          "FI_RMA_EVENT needs a domain that was opened with it");
  return with_implied(info->caps != 0 ? info->caps : interfaces & domain.terms.capabilities);
}

}  // namespace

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

AnyEndpoint::AnyEndpoint(Domain& owner, const fi_info* info)
    : domain(use(owner)),
      lock(owner.lock),
      capabilities(capabilities_of(info, owner)),
      transmit_flags(or_empty(info->tx_attr).op_flags),
      receive_flags(or_empty(info->rx_attr).op_flags) {}

void AnyEndpoint::bind(fid_t other, std::uint64_t flags) {
  const ControlGuard guard(lock);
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

void AnyEndpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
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

void AnyEndpoint::bind_counter(Counter& counter, std::uint64_t flags) {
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
  counted |= (flags & ~remote) != 0;
  if (counts_remote) count_remote_access();
}

void AnyEndpoint::control(int command, void* argument) {
  const ControlGuard guard(lock);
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
  const Terms& terms = domain->terms;
  require_known_flags(flags, side | (side == FI_RECV ? terms.receive_flags : terms.transmit_flags));
  defaults = flags & ~side;
}

std::array<Reporter*, 8> AnyEndpoint::reporters() const noexcept {
  return {sends.queue.get(),   receives.queue.get(), sends.counter.get(), receives.counter.get(),
          reads.counter.get(), writes.counter.get(), remote_reads_.get(), remote_writes_.get()};
}

void AnyEndpoint::enable() {
  if (enabled_) return;
  const std::array<std::pair<std::uint64_t, Route*>, 4> routes{
      {{FI_SEND, &sends}, {FI_RECV, &receives}, {FI_READ, &reads}, {FI_WRITE, &writes}}};
  for (const auto& [capability, route] : routes) {
    require((capabilities & capability) == 0 || route->queue, FI_ENOCQ,
            "bind a completion queue for each direction that the endpoint is capable of");
  }
  require(addresses_ != nullptr, FI_ENOAV, "bind an address vector first");
  try {
    addresses_->attach(peer_map());
    for (Reporter* const reporter : reporters()) {
      if (reporter != nullptr) reporter->add_source(*this);
    }
  } catch (...) {
    disable();
    throw;
  }
  for (const auto& [capability, route] : routes) route->open = (capabilities & capability) != 0;
  enabled_ = true;
}

void AnyEndpoint::disable() noexcept {
  if (addresses_) addresses_->detach(peer_map());
  for (Reporter* const reporter : reporters()) {
    if (reporter != nullptr) reporter->remove_source(*this);
  }
}

int AnyEndpoint::refuse_route() const noexcept {
  return enabled_ ? refuse(FI_EOPNOTSUPP, "the endpoint was opened without this capability")
                  : refuse(FI_EOPBADSTATE, "call fi_enable() first");
}

void AnyEndpoint::announce() noexcept {
  for (Reporter* const reporter : reporters()) {
    if (reporter != nullptr) reporter->announce();
  }
}

}  // namespace polyrail::fi
