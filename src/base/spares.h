// The memory of a few objects, kept for the next ones. A window of operations would overflow
// malloc()'s own cache.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "base/immovable.h"

namespace polyrail {

template <typename Object>
class Spares : Immovable {
 public:
  Spares() = default;
  ~Spares() {
    while (count_ != 0) ::operator delete(kept_[--count_]);
  }

  // Gives a new object. It is made only now, so that the compiler knows what its user finds in it.
  std::unique_ptr<Object> take() {
    static_assert(alignof(Object) <= alignof(std::max_align_t));
    void* const room = count_ != 0 ? kept_[--count_] : ::operator new(sizeof(Object));
    return std::unique_ptr<Object>(std::construct_at(static_cast<Object*>(room)));
  }

  // Destroys the object, if there is one, and may keep its memory.
  void recycle(std::unique_ptr<Object>& object) noexcept {
    if (!object || count_ == most_kept) return object.reset();
    std::destroy_at(object.get());
    kept_[count_++] = object.release();
  }

 private:
#if defined(__SANITIZE_ADDRESS__)
  static constexpr std::size_t most_kept = 0;  // so that a use after the end is found
#else
  static constexpr std::size_t most_kept = 64;
#endif

  std::array<void*, most_kept> kept_{};
  std::size_t count_ = 0;
};

}  // namespace polyrail
