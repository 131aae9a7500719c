// What all of libfabric's objects share: their C handle, and the count of those that use them.
#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "base/immovable.h"
#include "errors.h"
#include "lock.h"

namespace polyrail::fi {

using frontends::ControlGuard;
using frontends::Guard;
using frontends::Lock;

// `Self` may hide bind(), control() and close(), which report failure by throwing.
template <typename Self, typename Handle>
class Object : public Handle, Immovable {
 public:
  static Self& of(Handle* handle) noexcept { return static_cast<Self&>(*handle); }
  static Self& of(fid_t any) noexcept { return of(reinterpret_cast<Handle*>(any)); }
  // Gives null for an object of another class or provider.
  static Self* if_ours(fid_t any) noexcept {
    return any != nullptr && any->ops == &common_calls ? &of(any) : nullptr;
  }

  // Makes one for the application, which owns it until fi_close().
  template <typename... Arguments>
  static int open_for(Handle** result, Arguments&&... arguments) noexcept {
    return guarded([&] {
      require(result != nullptr, FI_EINVAL, "there is nowhere to put the new object");
      // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): guarded() handles it
      *result = new Self(std::forward<Arguments>(arguments)...);
    });
  }

  void bind(fid_t, std::uint64_t) { throw Refusal(FI_ENOSYS, "this object binds to nothing"); }
  void control(int, void*) { throw Refusal(FI_ENOSYS, "this object has no such command"); }
  void close() {}

  std::atomic<std::size_t> users{0};

 private:
  friend Self;

  Object(std::size_t kind, void* context) noexcept : Handle{} {
    this->fid = {.fclass = kind, .context = context, .ops = &common_calls};
  }
  ~Object() = default;

  static int close_call(fid_t any) noexcept {
    return guarded([&] {
      Self& self = of(any);
      require(self.users == 0, FI_EBUSY, "close the objects that use this one first");
      self.close();
      delete &self;
    });
  }
  static int bind_call(fid_t any, fid_t other, std::uint64_t flags) noexcept {
    return guarded([&] { of(any).bind(other, flags); });
  }
  static int control_call(fid_t any, int command, void* argument) noexcept {
    return guarded([&] { of(any).control(command, argument); });
  }

  static inline fi_ops common_calls{.size = sizeof(fi_ops),
                                    .close = close_call,
                                    .bind = bind_call,
                                    .control = control_call,
                                    .ops_open = absent,
                                    .tostr = nullptr,
                                    .ops_set = absent};
};

template <typename Method>
struct OwnerOf;
template <typename Member, typename Owner>
struct OwnerOf<Member Owner::*> {
  using Type = Owner;
};

// An entry of a table that is a method, which may throw.
template <auto Method, typename Result, typename Handle, typename... Arguments>
Result guarded_method(Handle* handle, Arguments... arguments) noexcept {
  using Owner = typename OwnerOf<decltype(Method)>::Type;
  return guarded([&] { return (Owner::of(handle).*Method)(arguments...); });
}

struct EndUse {
  void operator()(auto* used) const noexcept { --used->users; }
};

// While this points to an object, closing that object gives -FI_EBUSY.
template <typename Used>
using Use = std::unique_ptr<Used, EndUse>;

template <typename Used>
Use<Used> use(Used& used) noexcept {
  ++used.users;
  return Use<Used>(&used);
}

// Gives what a pointer from the caller points to, and refuses a null one.
template <typename Value>
Value& given(Value* pointer) {
  require(pointer != nullptr, FI_EINVAL, "an argument is null");
  return *pointer;
}

template <typename Value>
Value& argument_of(void* pointer) {
  return given(static_cast<Value*>(pointer));
}

}  // namespace polyrail::fi
