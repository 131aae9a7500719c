// What a pass has to look at, over all rails, so that an idle rail costs it nothing.
#pragma once

#include "base/list.h"

namespace polyrail::rail {

class Rings;
struct Polled;

struct PollSet {
  bool any_rail = true;  // some rail's flag may be raised
  // Whoever polls the rails also reads these rings, as polling.h shows. A rail takes rings out of
  // the list only in its poll() or attend().
  List<Rings, Polled> rings;
};

// While a rail's flag is down, its poll() has nothing to do and need not be called.
class PollFlag : Immovable {
 public:
  [[nodiscard]] bool is_raised() const noexcept { return raised_; }
  void raise() noexcept { raised_ = set_->any_rail = true; }
  void raise_if(bool needed) noexcept {
    if (needed) raise();
  }
  void lower() noexcept { raised_ = false; }

  [[nodiscard]] PollSet& set() const noexcept { return *set_; }
  // A rail has a set of its own, until it joins another before its first link is made.
  void join(PollSet& set) noexcept { set_ = &set; }
  void leave() noexcept { set_ = &own_; }

 private:
  bool raised_ = true;
  PollSet own_;
  PollSet* set_ = &own_;
};

}  // namespace polyrail::rail
