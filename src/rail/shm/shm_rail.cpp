#include "rail/shm/shm_rail.h"

#include <fmt/core.h>

#include <list>

#include "os/mapping.h"
#include "os/system.h"
#include "rail/listener.h"
#include "rail/shm/shm_link.h"

namespace polyrail::rail {
namespace {

using shm::ShmLink;

// After arming, a record may be on its way whose writer did not see the request to ring. One more
// look after this long finds it: a store leaves its core in under a microsecond.
constexpr Duration settling_time = std::chrono::milliseconds(1);
constexpr Duration parking_interval = std::chrono::milliseconds(50);
// Polling so few rings costs less than one doorbell would.
constexpr int always_polled = 4;

class ShmRail final : public Rail {
 public:
  ShmRail(const Services& services, shm::KnemDevice knem)
      : Rail(shm::link_traits),
        commons_{.services = services,
                 .traffic = services.add_traffic("shm"),
                 .knem = knem,
                 .links = LinkStore<ShmLink>(needs_poll),
                 .needs_poll = needs_poll} {
    listeners_.emplace_back(services, shm::bind_socket(services.identity), needs_poll);
    if (services.settings.shm_directory.empty()) return;
    file_.emplace(services.settings.shm_directory, services.identity);
    listeners_.emplace_back(services, file_->bind(), needs_poll);
  }

  void describe(wire::AddressInfo& own) const override { own.shm = true; }

  [[nodiscard]] std::vector<Lane> lanes(const wire::AddressInfo& peer,
                                        bool /*with_pairs*/) const override {
    const shm::Whereabouts found = shm::locate(commons_.services, peer);
    // A failed search is made again by each dial, if somebody listens or there is no other way.
    const bool may_be_here =
        found.error == EAGAIN || (found.error != ECONNREFUSED && peer.ips.empty());
    if (!found.name && !may_be_here) return {};
    return {shm_lane};
  }

  std::vector<Link*> connect(const wire::AddressInfo& peer, Lane /*lane*/) override {
    std::vector<Link*> links(1);
    const shm::Whereabouts found = shm::locate(commons_.services, peer);
    links[0] = &commons_.links.add(commons_, [&](ShmLink& link) { link.dial(found); });
    return links;
  }

  bool poll(Sink& sink) override {
    commons_.links.reap();
    const bool accepted = accept_links(sink);
    const bool worked = commons_.links.poll_active([&](ShmLink& link) { return link.poll(sink); });
    needs_poll.lower();
    needs_poll.raise_if(accepted || commons_.links.any_retired());  // more may wait to be accepted
    commons_.links.active().for_each(
        [&](const ShmLink& link) { needs_poll.raise_if(link.is_eventful()); });
    return accepted || worked;
  }

  void attend(Time now) override {
    for (Listener& listener : listeners_) listener.attend(now);
    if (now < park_at_) return;
    park_at_ = now + parking_interval;
    int active = 0;
    commons_.links.active().for_each([&](ShmLink&) { ++active; });
    if (active <= always_polled) return;
    settled_at_ = now + settling_time;  // parking arms links
    commons_.links.active().for_each([](ShmLink& link) { link.park_if_idle(); });
  }

  Time arm(Time now) override {
    commons_.away = true;
    commons_.links.active().for_each([&](ShmLink& link) {
      link.tell_away();
      if (link.arm()) settled_at_ = now + settling_time;
    });
    Time until = settled_at_ > now ? settled_at_ : never;
    for (const Listener& listener : listeners_) until = std::min(until, listener.resting_until());
    return until;
  }

  void disarm() override {
    commons_.away = false;
    commons_.links.active().for_each([](ShmLink& link) {
      link.disarm();
      link.tell_away();
    });
  }

 private:
  bool accept_links(Sink& sink) {
    bool accepted = false;
    for (Listener& listener : listeners_) {
      accepted |= listener.accept([&](os::Fd socket) {
        sink.on_opened(
            commons_.links.add(commons_, [&](ShmLink& link) { link.adopt(std::move(socket)); }));
      });
    }
    return accepted;
  }

  shm::Commons commons_;
  std::optional<shm::SocketFile> file_;
  std::list<Listener> listeners_;
  Time park_at_{};
  Time settled_at_{};
};

std::string describe_copies(const Settings& settings) {
  if (settings.shm_copy == ShmCopy::bounce) return "through the bounce ring, as set";
  if (settings.shm_copy == ShmCopy::knem) return "by KNEM where both sides have it, as set";
  const std::string scope = os::read_line("/proc/sys/kernel/yama/ptrace_scope");
  if (scope == "2" || scope == "3") {
    return fmt::format("by KNEM or the bounce ring if Yama's scope {} refuses attach", scope);
  }
  return settings.shm_copy == ShmCopy::attach
             ? "by cross-memory attach where a probe allows it"
             : "by cross-memory attach or the bounce ring, as measured";
}

}  // namespace

RailInfo inspect_shm(const Settings& settings) {
  if (!os::make_shared_memory(1) && errno != EMFILE && errno != ENFILE) {
    return {.name = "shm", .detail = os::describe_error("memfd_create")};
  }
  return {
      .name = "shm", .available = true, .detail = "large messages " + describe_copies(settings)};
}

std::unique_ptr<Rail> make_shm_rail(const Services& services, shm::KnemDevice knem) {
  return std::make_unique<ShmRail>(services, knem);
}

}  // namespace polyrail::rail
