// What keeps KNEM right across a fork. Its pins do not stop pages from becoming copy-on-write, so
// afterwards the parent may move off a pinned page, and the child shares that page with the pin.
//
// A cookie is therefore good only in the fork phase in which it was made. A peer announces each
// copy and then looks at the phase; a fork changes the phase and then looks for an announcement.
// Either the peer does not copy, or the child takes its own copy of those pages before it goes on.
#pragma once

#include <cstdint>

#include "base/immovable.h"
#include "os/address_space.h"
#include "rail/shm/segment.h"

namespace polyrail::rail::shm {

// The owner's side, for one peer. Make it before that peer can have a cookie.
class ForkGuard : Immovable {
 public:
  ForkGuard(Guest& own, const Guest& peer);
  ~ForkGuard();

 private:
  static void before_fork() noexcept;
  static void in_parent() noexcept;
  static void in_child() noexcept;

  Guest& own_;
  const Guest& peer_;
};

// The peer's side, for as long as it uses cookies.
class CookieUse : Immovable {
 public:
  explicit CookieUse(Guest& own) noexcept : word_(own.using_cookie) {}
  ~CookieUse() { word_.store(0, std::memory_order_release); }  // our copies come first

  // Comes before each look at the owner's phase. `written` is empty for a read.
  void announce(os::Extent written) noexcept;

 private:
  std::atomic<std::uint64_t>& word_;
};

// The current fork phase, once no fork is under way.
std::uint32_t settled_fork_phase() noexcept;

}  // namespace polyrail::rail::shm
