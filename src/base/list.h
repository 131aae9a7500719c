// An intrusive list: joining and leaving allocate nothing, and leaving needs no list at hand.
#pragma once

#include <cassert>
#include <cstdint>
#include <utility>

#include "base/immovable.h"

namespace polyrail {

// A node derives from one hook for each list that it can be in at the same time. `Role` tells
// them apart.
template <typename Role>
class Hook : Immovable {
 public:
  Hook() = default;
  ~Hook() { unlink(); }

  [[nodiscard]] bool listed() const noexcept { return next_ != 0; }

  void unlink() noexcept {
    if (!listed()) return;
    const std::uintptr_t next = std::exchange(next_, 0);
    Hook* const previous = previous_;
    previous->next_ = next;
    at(next & ~end_mark)->previous_ = previous;
  }

 private:
  template <typename, typename>
  friend class List;

  // A forward link to a list's ends has this bit, so that finding the end takes no register.
  static constexpr std::uintptr_t end_mark = 1;

  [[nodiscard]] std::uintptr_t address() const noexcept {
    return reinterpret_cast<std::uintptr_t>(this);
  }
  static Hook* at(std::uintptr_t address) noexcept { return reinterpret_cast<Hook*>(address); }

  std::uintptr_t next_ = 0;
  Hook* previous_ = nullptr;
};

template <typename Node, typename Role>
class List {
 public:
  List() noexcept { clear(); }

  [[nodiscard]] bool empty() const noexcept { return is_end(ends_.next_); }
  // These give null at the end.
  [[nodiscard]] Node* first() const noexcept { return node(ends_.next_); }
  [[nodiscard]] Node* last() const noexcept { return previous(ends_); }
  [[nodiscard]] Node* next(const Hook<Role>& hook) const noexcept { return after(hook); }
  [[nodiscard]] static Node* after(const Hook<Role>& hook) noexcept { return node(hook.next_); }
  [[nodiscard]] Node* previous(const Hook<Role>& hook) const noexcept {
    return hook.previous_ != &ends_ ? node(hook.previous_->address()) : nullptr;
  }

  // The node must not be in a list of this role.
  void push(Hook<Role>& hook) noexcept {
    assert(!hook.listed());
    Hook<Role>* const last = ends_.previous_;
    hook.next_ = end();
    hook.previous_ = last;
    last->next_ = hook.address();
    ends_.previous_ = &hook;
  }

  // Adds the node unless it is listed already.
  void include(Hook<Role>& hook) noexcept {
    if (!hook.listed()) push(hook);
  }

  // The node must be in this list.
  void remove(Hook<Role>& hook) noexcept {
    assert(hook.listed());
    if (!hook.listed()) __builtin_unreachable();  // spares unlink() its test
    // A store whose address is known early does not hold up the next look at the front.
    if (hook.address() == ends_.next_) [[likely]]
      return make_first(std::exchange(hook.next_, 0));
    hook.unlink();
  }

  Node* pop() noexcept {
    Node* const front = first();
    if (front != nullptr) make_first(std::exchange(Link::at(ends_.next_)->next_, 0));
    return front;
  }

  // Removes nodes from the front for as long as `wanted` holds, and gives each to `take`. Both must
  // leave the list alone.
  template <typename Wanted, typename Take>
  [[gnu::always_inline]] void pop_while(Wanted wanted, Take take) noexcept {
    std::uintptr_t front = ends_.next_;
    while (!is_end(front) && wanted(*node(front))) {
      Node& taken = *node(front);
      front = std::exchange(Link::at(front)->next_, 0);
      take(taken);
    }
    make_first(front);
  }

  // Moves the first node to the end.
  void rotate() noexcept {
    if (!empty() && !is_end(Link::at(ends_.next_)->next_)) push(*pop());
  }

  // Moves all of `other` to the end of this list.
  void take_all(List& other) noexcept {
    if (other.empty()) return;
    Link::at(other.ends_.next_)->previous_ = ends_.previous_;
    other.ends_.previous_->next_ = end();
    ends_.previous_->next_ = other.ends_.next_;
    ends_.previous_ = other.ends_.previous_;
    other.clear();
  }

  // `visit` may remove the node that it is given, and no other.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (Node* current = first(); current != nullptr;) {
      Node* const following = next(*current);
      visit(*current);
      current = following;
    }
  }

 private:
  using Link = Hook<Role>;

  static bool is_end(std::uintptr_t link) noexcept { return (link & Link::end_mark) != 0; }
  static Node* node(std::uintptr_t link) noexcept {
    if (is_end(link)) return nullptr;
    Link* const hook = Link::at(link);
    if (hook == nullptr) __builtin_unreachable();  // spares every caller a second test
    return static_cast<Node*>(hook);
  }

  [[nodiscard]] std::uintptr_t end() const noexcept { return ends_.address() + Link::end_mark; }
  void make_first(std::uintptr_t link) noexcept {
    ends_.next_ = link;
    Link::at(link & ~Link::end_mark)->previous_ = &ends_;
  }
  void clear() noexcept {
    ends_.next_ = end();
    ends_.previous_ = &ends_;
  }

  Hook<Role> ends_;
};

template <typename Role>
void leave(Hook<Role>& hook) noexcept {
  hook.unlink();
}

}  // namespace polyrail
