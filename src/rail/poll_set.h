// What a pass has to look at, over all rails, so that an idle rail costs it nothing.
#pragma once

#include "base/list.h"

namespace polyrail::rail {

class PollFlag;
class Rings;
class Sink;
struct Polled;

// A rail, or a part of one that is polled by itself.
class Pollable {
 public:
  // Returns whether anything happened.
  virtual bool poll(Sink& sink) = 0;

 protected:
  ~Pollable() = default;
};

// polling.h has the functions that go through these lists.
struct PollSet {
  // A flag that is lowered stays here until its owner has been polled once more.
  List<PollFlag, Polled> flags;
  // A rail takes rings out of this list only in its poll() or attend().
  List<Rings, Polled> rings;
};

// While its flag is down, a Pollable has nothing to do, and need not be polled.
class PollFlag : public Hook<Polled> {
 public:
  // Makes a rail's flag, which is raised. It has a set of its own until it joins another.
  explicit PollFlag(Pollable& rail) noexcept : owner_(&rail) { raise(); }
  // Makes the flag of a part of a rail, which is raised, and is always in that rail's set.
  PollFlag(Pollable& part, PollFlag& of_rail) noexcept : owner_(&part), of_rail_(&of_rail) {
    raise();
  }

  [[nodiscard]] Pollable& owner() const noexcept { return *owner_; }
  [[nodiscard]] bool is_raised() const noexcept { return raised_; }
  void raise() noexcept {
    raised_ = true;
    set().flags.include(*this);
  }
  void raise_if(bool needed) noexcept {
    if (needed) raise();
  }
  void lower() noexcept { raised_ = false; }

  [[nodiscard]] PollSet& set() const noexcept { return *of_rail_->set_; }
  // A rail joins a set before its first link is made.
  void join(PollSet& set) noexcept {
    set.flags.take_all(own_.flags);
    set_ = &set;
  }
  // Takes the flags of this rail and of its parts back, before the set that it joined goes.
  void leave() noexcept {
    List<PollFlag, Polled> ours;
    std::exchange(set_, &own_)->flags.for_each([&](PollFlag& flag) {
      if (flag.of_rail_ != this) return;
      flag.unlink();
      ours.push(flag);
    });
    own_.flags.take_all(ours);
  }

 private:
  Pollable* owner_;
  bool raised_ = false;
  PollFlag* of_rail_ = this;
  PollSet own_;
  PollSet* set_ = &own_;
};

}  // namespace polyrail::rail
