#include "rail/shm/shm_path.h"

#include <unistd.h>

#include "memory/pin_safety.h"
#include "os/system.h"
#include "rail/shm/far_memory.h"
#include "rail/shm/knem_key.h"
#include "rail/shm/timed_choice.h"

namespace polyrail::rail::shm {
namespace {

constexpr Way by_attach = Way::one;
constexpr Way by_ring = Way::other;

Choice choose_by(std::shared_ptr<CopyChooser>& chooser, Way guess, std::uint32_t trusted,
                 std::size_t size) {
  // For a short transfer, attach's system calls outweigh a copy.
  if (!chooser) chooser = std::make_shared<CopyChooser>(guess, by_ring, trusted);
  TimedChoice choice = choose_way(chooser, size);
  return {.takes_ring = choice.way == by_ring, .stopwatch = std::move(choice.stopwatch)};
}

}  // namespace

ShmPath::ShmPath(const Services& services, KnemDevice knem)
    : services_(services), shared_(std::make_shared<Shared>(services.settings.shm_copy, knem)) {
  without_window = best_of({}, shared_->setting);
}

void ShmPath::probe() {
  shared_->shut = &connection().peer_guest().shut;
  shared_->declining = &connection().peer_guest().declines;
  shared_->own_slots = connection().own_slots();
  shared_->peer_slots = connection().peer_slots();
  shared_->same_user = connection().same_user();
  shared_->same_process = connection().pid() == ::getpid();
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
    connection().own_guest().declines.store(1, std::memory_order_relaxed);
  } else if (connection().same_user()) {
    abilities |= ability::maps | (shared_->attach.can_read() ? ability::attaches : 0) |
                 (shared_->attach.may_yet_work() ? ability::awaits_ptracer : 0) |
                 (shared_->knem.device != nullptr ? ability::has_knem : 0) |
                 (shared_->setting == ShmCopy::knem ? ability::prefers_knem : 0);
  }
  connection().own_guest().abilities.store(abilities, std::memory_order_relaxed);
}

// A peer that has yet to probe us is given the benefit of the doubt.
bool ShmPath::peer_can_attach() const noexcept {
  if (!peer_has(ability::told)) return true;
  const bool invited = connection().own().has_invited.load(std::memory_order_relaxed) != 0;
  return peer_has(ability::attaches) || (invited && peer_has(ability::awaits_ptracer));
}

void ShmPath::close() noexcept {
  if (!connection().mapped()) return;
  // Sequentially consistent, against Window::change(), like a revocation.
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
  if (must_take_ring(buffer, access)) return {.migrates = true};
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

std::vector<std::byte> ShmPath::share(memory::LocalRegion& region) {
  overcome_yama();
  if (!admitted_ && connection().same_user()) {
    services_.regions.admit(shared_);  // From now on, a revocation looks at the peer's words.
    admitted_ = true;
  }
  pass_store();
  if (shared_->knem.cache == nullptr || !peer_has(ability::has_knem) ||
      (peer_can_attach() && !peer_has(ability::prefers_knem))) {
    return region.key;
  }
  services_.regions.drop_forked_pins();
  return key_with_cookies(region, *shared_->knem.cache);
}

std::unique_ptr<PeerMemory> ShmPath::reach(std::span<const wire::Place> places) {
  overcome_yama();
  return std::make_unique<FarMemory>(shared_, places);
}

Acceptance ShmPath::accept(std::uint64_t address, std::uint64_t length, const wire::RailKey& key) {
  overcome_yama();
  FarBuffer source(*shared_, address, length, {&key, 1});
  Acceptance acceptance{.refused = source.reach().refused};
  if (source.reach().method == Method::none) return acceptance;
  if (source.reach().method == Method::attach && shared_->setting == ShmCopy::automatic) {
    Choice choice = choose_by(message_chooser_, by_attach, 0, length);
    acceptance.stopwatch = std::move(choice.stopwatch);
    if (choice.takes_ring) return acceptance;
  }
  acceptance.source = std::make_unique<FarMemory>(shared_, std::move(source));
  return acceptance;
}

// Relaxed: the hint carries no data.
bool ShmPath::is_away() const noexcept {
  return connection().peer().away.load(std::memory_order_relaxed) != 0;
}

Choice ShmPath::choose(Direction direction, std::uint64_t length, std::uint64_t pieces) {
  const std::size_t kind = (direction == Direction::out ? 0 : 2) + (pieces > 1 ? 1 : 0);
  // The ring is seldom the slower way, so the first few transfers are not spent on finding out.
  constexpr std::uint32_t trusted = 8;
  return choose_by(region_choosers_[kind], by_ring, trusted, length);
}

// The peer knows this from our abilities, and then puts cookies in the keys that it tells us.
bool ShmPath::needs_cookies(const memory::RegionDescriptor& descriptor) const noexcept {
  return shared_->can_use_knem() && peer_has(ability::has_knem) &&
         (shared_->setting == ShmCopy::knem || !shared_->attach.can_read()) &&
         takes_cookies(descriptor.key);
}

std::unique_ptr<Window> ShmPath::open(const memory::RegionDescriptor& descriptor) {
  overcome_yama();
  tell_abilities();  // Attach may have stopped working, and then the window needs cookies.
  memory::DirectoryEntry* const entry = shared_->peer_store.entry_of(descriptor.key);
  if (entry == nullptr || descriptor.on_gpu) return nullptr;
  const std::span places(descriptor.key.places);
  auto far = std::make_unique<FarMemory>(shared_, places);
  std::vector<std::byte*> mapped(far->reach.method == Method::mapped ? places.size() : 0);
  for (std::size_t i = 0; i < mapped.size(); ++i)
    mapped[i] = far->buffer(i).mapped(places[i].address);
  return std::make_unique<Window>(Window{
      .memory = std::move(far),
      .mapped = std::move(mapped),
      .entry = entry,
      .key_digest = digest_without_cookies(descriptor),
      .touching = &connection().own_guest().touching,
      .shut = shared_->shut,
      .counted = descriptor.key.counted,
      .fork_phase = needs_cookies(descriptor) ? &connection().peer_guest().fork_phase : nullptr,
      .cookies_phase = phase_of_cookies(descriptor.key)});
}

}  // namespace polyrail::rail::shm
