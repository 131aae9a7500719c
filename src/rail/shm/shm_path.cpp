#include "rail/shm/shm_path.h"

#include "memory/pin_safety.h"
#include "rail/shm/claims.h"
#include "rail/shm/direct_copy.h"
#include "rail/shm/far_memory.h"
#include "rail/shm/knem_key.h"
#include "rail/shm/region_window.h"

namespace polyrail::rail::shm {

ShmPath::ShmPath(const Services& services, KnemDevice knem)
    : services_(services), shared_(std::make_shared<Shared>(services.settings.shm_copy, knem)) {}

void ShmPath::probe() {
  if (shared_->knem.device != nullptr)
    shared_->fork_guard.emplace(connection().own_guest(), connection().peer_guest());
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
                 (shared_->knem.device != nullptr ? ability::has_knem : 0) |
                 (shared_->setting == ShmCopy::knem ? ability::prefers_knem : 0);
  }
  connection().own_guest().abilities.store(abilities, std::memory_order_relaxed);
}

bool ShmPath::peer_declines() const noexcept { return peer_has(ability::declines); }

// A peer that has yet to probe us is given the benefit of the doubt.
bool ShmPath::peer_can_attach() const noexcept {
  if (!peer_has(ability::told)) return true;
  const bool invited = connection().own().has_invited.load(std::memory_order_relaxed) != 0;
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

// Attach pins pages too while it copies. That can lose a write, but a read finds the same bytes in
// the old pages. So a source that only attach could reach is not worth a question to the driver,
// unless the application is known to have managed memory.
bool ShmPath::must_take_ring(ConstBytes buffer, Access access) const noexcept {
  const memory::RegionTable& regions = services_.regions;
  const bool harmless = access == Access::read && shared_->knem.cache == nullptr;
  return (!harmless || regions.has_met_managed()) && regions.migrates(buffer);
}

Terms ShmPath::terms(ConstBytes buffer, Access access) {
  overcome_yama();
  if (peer_declines() || must_take_ring(buffer, access)) return {};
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
    if (!loan.registration) {
      shared_->knem_error = error;
      return loan;
    }
    loan.key = {.kind = wire::rail_key::knem,
                .base = loan.registration.base(),
                .length = loan.registration.length(),
                .key = loan.registration.key(),
                .fork_phase = phase};
  }
  return loan;
}

std::string ShmPath::why_refused() const {
  if (shared_->attach.peer_has_gone() || shared_->cookie_has_gone || !connection().peer_present())
    return {};
  std::string why = shared_->peer_store.failed() ? shared_->peer_store.why_not() + "; " : "";
  if (shared_->attach.can_read() && !peer_can_attach()) {
    why += "cross-memory attach is refused to the peer" + shared_->attach.why_denied();
  } else if (!shared_->attach.can_read() || why.empty()) {
    why += "cross-memory attach is refused: " + shared_->attach.why_not();
  } else {
    return why.substr(0, why.size() - 2);
  }
  return why + "; " + why_no_knem();
}

std::string ShmPath::why_no_knem() const {
  if (shared_->knem.device == nullptr || !peer_has(ability::has_knem))
    return "the two do not both have KNEM";
  const int error = shared_->knem_error;
  if (error == 0) return "KNEM failed";
  if (error == ESTALE) return "the peer forked while KNEM held its memory for a transfer";
  if (error == EPERM) return "KNEM failed, as the two processes have different real user ids";
  const std::string_view objection = memory::explain_objection(error);
  return objection.empty() ? os::describe_error("KNEM failed", error)
                           : "KNEM is not used, as " + std::string(objection);
}

std::unique_ptr<DirectSend> ShmPath::offer(ConstBytes source, wire::Offer& offer) {
  if (must_take_ring(source, Access::read)) return nullptr;
  return make_direct_send(shared_, source, offer);
}

Acceptance ShmPath::accept(const wire::Offer& offer, const wire::RailKey& key, Bytes destination) {
  if (must_take_ring(destination, Access::write)) return {};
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

std::vector<std::byte> ShmPath::key_for(memory::LocalRegion& region) {
  if (shared_->knem.cache == nullptr || !peer_has(ability::has_knem)) return region.key;
  admit();  // so that the table sees when the peer uses a cookie
  if (peer_can_attach() && !peer_has(ability::prefers_knem)) return region.key;
  services_.regions.drop_forked_pins();
  return key_with_cookies(region, *shared_->knem.cache);
}

std::unique_ptr<Window> ShmPath::open(const memory::RegionDescriptor& descriptor) {
  overcome_yama();
  tell_abilities();  // attach may have stopped working, and then the window needs cookies
  return peer_declines() ? nullptr : make_window(shared_, descriptor);
}

Reach ShmPath::reach_without_window() const noexcept { return best_of({}, shared_->setting); }

std::unique_ptr<CopyOwner> ShmPath::own_copy(std::uint64_t pieces) {
  return make_copy_owner(shared_, pieces);
}

std::unique_ptr<CopyHelper> ShmPath::help_copy(wire::Ticket ticket, std::uint64_t pieces,
                                               std::span<const wire::Place> places) {
  overcome_yama();
  return make_copy_helper(shared_, ticket, pieces, places);
}

}  // namespace polyrail::rail::shm
