// An intrusive list: joining and leaving allocate nothing, and leaving needs no list at hand.
#pragma once

#include <cassert>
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

  [[nodiscard]] bool listed() const noexcept { return next_ != nullptr; }

  void unlink() noexcept {
    if (!listed()) return;
    Hook* const next = next_;
    Hook* const previous = previous_;
    previous->next_ = next;
    next->previous_ = previous;
    next_ = nullptr;
  }

 private:
  template <typename, typename>
  friend class List;

  Hook* next_ = nullptr;
  Hook* previous_ = nullptr;
};

template <typename Node, typename Role>
class List {
 public:
  List() noexcept { ends_.next_ = ends_.previous_ = &ends_; }

  [[nodiscard]] bool empty() const noexcept { return ends_.next_ == &ends_; }
  // These give null at the end.
  [[nodiscard]] Node* first() const noexcept { return node(ends_.next_); }
  [[nodiscard]] Node* next(const Hook<Role>& hook) const noexcept { return node(hook.next_); }
  [[nodiscard]] Node* previous(const Hook<Role>& hook) const noexcept {
    return node(hook.previous_);
  }

  // The node must not be in a list of this role.
  void push(Hook<Role>& hook) noexcept {
    assert(!hook.listed());
    Hook<Role>* const last = ends_.previous_;
    hook.next_ = &ends_;
    hook.previous_ = last;
    last->next_ = &hook;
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
    if (&hook != ends_.next_) return hook.unlink();
    // A store whose address is known early does not hold up the next look at the front.
    Hook<Role>* const second = std::exchange(hook.next_, nullptr);
    ends_.next_ = second;
    second->previous_ = &ends_;
  }

  Node* pop() noexcept {
    Node* const front = first();
    if (front != nullptr) remove(*front);
    return front;
  }

  // Moves the first node to the end.
  void rotate() noexcept {
    if (ends_.next_ != ends_.previous_) push(*pop());
  }

  // Moves all of `other` to the end of this list.
  void take_all(List& other) noexcept {
    if (other.empty()) return;
    other.ends_.next_->previous_ = ends_.previous_;
    other.ends_.previous_->next_ = &ends_;
    ends_.previous_->next_ = other.ends_.next_;
    ends_.previous_ = other.ends_.previous_;
    other.ends_.next_ = other.ends_.previous_ = &other.ends_;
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
  Node* node(Hook<Role>* hook) const noexcept {
    if (hook == &ends_) return nullptr;
    if (hook == nullptr) __builtin_unreachable();  // spares every caller a second test
    return static_cast<Node*>(hook);
  }

  Hook<Role> ends_;
};

template <typename Role>
void leave(Hook<Role>& hook) noexcept {
  hook.unlink();
}

}  // namespace polyrail
