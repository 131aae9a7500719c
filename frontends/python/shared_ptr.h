// Shared ownership under the interpreter's lock. With std::shared_ptr, each transfer would pay for
// seven atomic operations.
#pragma once

#include <cstddef>
#include <utility>

namespace polyrail::python {

// The base of an object that is made with `new`, and deleted with its last SharedPtr.
struct Counted {
  std::size_t owners = 0;
};

template <typename Object>
class SharedPtr {
 public:
  SharedPtr() = default;
  explicit SharedPtr(Object* object) noexcept : object_(object) {
    if (object_ != nullptr) ++object_->owners;
  }
  ~SharedPtr() { reset(); }
  SharedPtr(const SharedPtr& other) noexcept : SharedPtr(other.object_) {}
  SharedPtr(SharedPtr&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  SharedPtr& operator=(SharedPtr other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  // The object's destructor may run any code, and finds this pointer empty already.
  void reset() noexcept {
    Object* const object = std::exchange(object_, nullptr);
    if (object != nullptr && --object->owners == 0) delete object;
  }

  [[nodiscard]] Object* get() const noexcept { return object_; }
  Object* operator->() const noexcept { return object_; }
  Object& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  Object* object_ = nullptr;
};

}  // namespace polyrail::python
