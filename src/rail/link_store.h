// Owns a rail's links. A closed one lasts until reap(), since its callers may still be using it.
#pragma once

#include <memory>
#include <unordered_map>
#include <utility>

#include "base/list.h"
#include "rail/poll_set.h"

namespace polyrail::rail {

struct Active;   // links that poll() looks at
struct Retired;  // links that are closed

template <typename LinkType>
class LinkStore {
 public:
  explicit LinkStore(PollFlag& needs_poll) : needs_poll_(needs_poll) {}

  // The link is active. If `prepare` throws, there is no link.
  template <typename Commons, typename Prepare>
  LinkType& add(Commons& commons, Prepare prepare) {
    auto link = std::make_unique<LinkType>(commons);
    activate(*link);
    prepare(*link);
    LinkType* const key = link.get();
    return *links_.emplace(key, std::move(link)).first->second;
  }

  void activate(LinkType& link) noexcept {
    active_.include(link);
    needs_poll_.raise();
  }
  void retire(LinkType& link) noexcept {
    retired_.include(link);
    needs_poll_.raise();
  }
  [[nodiscard]] List<LinkType, Active>& active() noexcept { return active_; }

  [[nodiscard]] bool any_retired() const noexcept { return !retired_.empty(); }

  // Closed ones too. `visit` must not add any.
  template <typename Visit>
  void for_each(Visit visit) {
    for (const auto& entry : links_) visit(*entry.second);
  }

  void reap() noexcept {
    if (!retired_.empty()) [[unlikely]]
      destroy_retired();
  }

  // Polls each active link. The one that goes first changes, so that none is always left to last.
  template <typename Poll>
  bool poll_active(Poll poll) {
    bool worked = false;
    active_.for_each([&](LinkType& link) { worked |= poll(link); });
    if (worked) active_.rotate();
    if (active_.empty() && retired_.empty()) needs_poll_.lower();
    return worked;
  }

 private:
  [[gnu::noinline]] void destroy_retired() noexcept {
    while (LinkType* const link = retired_.pop()) links_.erase(link);
  }

  PollFlag& needs_poll_;
  List<LinkType, Active> active_;
  List<LinkType, Retired> retired_;
  std::unordered_map<const LinkType*, std::unique_ptr<LinkType>> links_;
};

}  // namespace polyrail::rail
