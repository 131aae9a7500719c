// A shared owner for objects that only one thread at a time touches. std::shared_ptr counts with
// locked instructions, each of which waits for all earlier stores, such as those to a peer's ring.
#pragma once

#include <cstddef>
#include <utility>

#include "base/immovable.h"

namespace polyrail {

// Only make() needs the whole type.
template <typename Object>
class Counted {
 public:
  Counted() = default;
  Counted(const Counted& other) noexcept : object_(other.object_), count_(other.count_) {
    if (count_ != nullptr) ++count_->owners;
  }
  Counted(Counted&& other) noexcept
      : object_(std::exchange(other.object_, nullptr)),
        count_(std::exchange(other.count_, nullptr)) {}
  Counted& operator=(Counted other) noexcept {
    std::swap(object_, other.object_);
    std::swap(count_, other.count_);
    return *this;
  }
  ~Counted() {
    if (count_ != nullptr && --count_->owners == 0) delete count_;
  }

  static Counted make() {
    struct Box final : Count {
      Object object{};
    };
    auto* const box = new Box;
    Counted made;
    made.object_ = &box->object;
    made.count_ = box;
    return made;
  }

  [[nodiscard]] Object* get() const noexcept { return object_; }
  Object* operator->() const noexcept { return object_; }
  Object& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  struct Count : Immovable {
    virtual ~Count() = default;
    std::size_t owners = 1;
  };

  Object* object_ = nullptr;
  Count* count_ = nullptr;
};

}  // namespace polyrail
