#include "rail/shm/shm_path.h"

#include "rail/shm/claims.h"
#include "rail/shm/direct_copy.h"
#include "rail/shm/far_memory.h"
#include "rail/shm/region_window.h"

namespace polyrail::rail::shm {

ShmPath::ShmPath(const Services& services, KnemDevice knem)
    : services_(services), shared_(std::make_shared<Shared>(services.settings.shm_copy, knem)) {}

void ShmPath::probe() {
  if (shared_->knem.device != nullptr)
    shared_->fork_mirror.emplace(connection().own_guest().fork_phase);
  if (shared_->setting != ShmCopy::bounce) shared_->attach.probe();
  tell_abilities();
}

void ShmPath::overcome_yama() {
  if (shared_->attach.overcome_yama(services_.settings.shm_ptracer)) tell_abilities();
}

// Abilities are hints that carry no data, so relaxed order will do.
void ShmPath::tell_abilities() const noexcept {
  std::uint32_t abilities = ability::told;
  if (shared_->setting == ShmCopy::bounce) {
    abilities |= ability::declines;
  } else if (connection().same_user()) {
    abilities |= ability::maps | (shared_->attach.can_read() ? ability::attaches : 0) |
                 (shared_->attach.may_yet_work() ? ability::awaits_ptracer : 0) |
                 (shared_->knem.device != nullptr ? ability::has_knem : 0);
  }
  connection().own_guest().abilities.store(abilities, std::memory_order_relaxed);
}

bool ShmPath::peer_has(std::uint32_t ability) const noexcept {
  return (connection().peer_guest().abilities.load(std::memory_order_relaxed) & ability) != 0;
}

bool ShmPath::peer_declines() const noexcept { return peer_has(ability::declines); }

// A peer without the one-sided feature tells only that it was refused.
bool ShmPath::peer_can_attach() const noexcept {
  const bool invited = connection().own().has_invited.load(std::memory_order_relaxed) != 0;
  if (!peer_has(ability::told)) {
    return invited || connection().peer().was_refused.load(std::memory_order_relaxed) == 0;
  }
  return peer_has(ability::attaches) || (invited && peer_has(ability::awaits_ptracer));
}

void ShmPath::close() noexcept {
  if (!connection().mapped()) return;
  // Sequentially consistent, against the peer's claim, like a revocation.
  connection().own_guest().shut.store(1);
  shared_->closed.store(true);
  if (admitted_) services_.regions.tidy();
}

bool ShmPath::pass_store() noexcept {
  if (!store_passed_ && connection().same_user()) {
    store_passed_ = connection().pass_store(services_.regions.store().descriptor());
  }
  return store_passed_;
}

Terms ShmPath::terms(ConstBytes buffer, Access access) {
  overcome_yama();
  if (peer_declines()) return {};
  const bool allocated = peer_has(ability::told) && services_.regions.store().find(buffer);
  Terms terms{.reach =
                  best_of({.mapped = allocated && peer_has(ability::maps) && pass_store(),
                           .attach = peer_can_attach(),
                           .knem = shared_->knem.cache != nullptr && peer_has(ability::has_knem),
                           .should_map = allocated},
                          shared_->setting)};
  if (terms.reach.method == Method::knem && shared_->knem.cache != nullptr) {
    terms.registration = shared_->knem.cache->cost(buffer, access);
  }
  return terms;
}

Loan ShmPath::lend(ConstBytes buffer, Access access, Method method) {
  Loan loan;
  if (method == Method::mapped) {
    if (const auto allocation = services_.regions.store().find(buffer))
      loan.key = allocation->key();
  } else if (method == Method::knem) {
    const std::uint32_t phase = os::fork_phase.load();  // first, in case of a fork in between
    int error = 0;
    loan.registration = shared_->knem.cache->acquire(buffer, access, error);
    if (!loan.registration) return loan;
    loan.key = {.kind = wire::rail_key::knem,
                .base = loan.registration.base(),
                .length = loan.registration.length(),
                .key = loan.registration.key(),
                .fork_phase = phase};
  }
  return loan;
}

std::string ShmPath::why_refused() const {
  if (!connection().peer_present()) return {};
  std::string why = shared_->peer_store.failed() ? shared_->peer_store.why_not() + "; " : "";
  if (shared_->attach.can_read() && !peer_can_attach()) {
    why += "cross-memory attach is refused to the peer";
  } else if (!shared_->attach.can_read() || why.empty()) {
    why += "cross-memory attach is refused: " + shared_->attach.why_not();
  } else {
    return why.substr(0, why.size() - 2);
  }
  if (shared_->outlived_pin)
    return why + "; the peer has forked since it pinned the memory for KNEM";
  const bool both_have_knem = shared_->knem.device != nullptr && peer_has(ability::has_knem);
  return both_have_knem ? why + "; KNEM failed" : why + "; the two do not both have KNEM";
}

std::unique_ptr<DirectSend> ShmPath::offer(ConstBytes source, wire::Offer& offer) {
  return make_direct_send(shared_, source, offer);
}

Acceptance ShmPath::accept(const wire::Offer& offer, const wire::RailKey& key, Bytes destination) {
  overcome_yama();
  FarBuffer source(*shared_, offer.address, destination.size(), {&key, 1});
  Acceptance acceptance{.refused = source.reach().refused};
  if (source.reach().method == Method::none) return acceptance;
  if (source.reach().method == Method::attach && shared_->setting == ShmCopy::automatic) {
    auto choice = std::make_unique<TimedChoice>(shared_, destination.size());
    const Way way = choice->way();
    acceptance.stopwatch = std::move(choice);
    if (way == Way::bounce) return acceptance;
  }
  acceptance.copy = make_direct_receive(shared_, offer, std::move(source), destination);
  return acceptance;
}

void ShmPath::admit() {
  overcome_yama();
  if (!admitted_ && connection().same_user()) {
    services_.regions.admit(shared_);
    admitted_ = true;
  }
  pass_store();
}

std::unique_ptr<Window> ShmPath::open(const memory::Shape& shape) {
  overcome_yama();
  return peer_declines() ? nullptr : make_window(shared_, shape);
}

Reach ShmPath::reach_without_window() const noexcept { return best_of({}, shared_->setting); }

std::unique_ptr<Lead> ShmPath::lead(std::uint64_t pieces) { return make_lead(shared_, pieces); }

std::unique_ptr<Hand> ShmPath::lend_hand(wire::Ticket ticket, std::uint64_t pieces,
                                         std::span<const wire::Place> places) {
  overcome_yama();
  return make_hand(shared_, ticket, pieces, places);
}

}  // namespace polyrail::rail::shm
