// A few objects that are kept for their next use. A window of operations would overflow malloc()'s
// own cache.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

namespace polyrail {

template <typename Object>
class Spares {
 public:
  // Gives an object that is as good as new.
  std::unique_ptr<Object> take() {
    if (count_ == 0) return std::make_unique<Object>();
    return std::move(kept_[--count_]);
  }

  // Destroys the object, if there is one, and may keep its memory.
  void recycle(std::unique_ptr<Object>& object) noexcept {
    if (!object || count_ == most_kept) return object.reset();
    std::destroy_at(object.get());
    std::construct_at(object.get());
    kept_[count_++] = std::move(object);
  }

 private:
#if defined(__SANITIZE_ADDRESS__)
  static constexpr std::size_t most_kept = 0;  // so that a use after the end is found
#else
  static constexpr std::size_t most_kept = 64;
#endif

  std::array<std::unique_ptr<Object>, most_kept> kept_;
  std::size_t count_ = 0;
};

}  // namespace polyrail
