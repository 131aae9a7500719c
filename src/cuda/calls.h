// Calling the driver: its entry points, its errors, and the context that a call runs in.
#pragma once

#include <polyrail/status.h>

#include <memory>
#include <type_traits>

#include "base/immovable.h"
#include "cuda/abi.h"

namespace polyrail::cuda {

// Returns whether the application has loaded a driver that we can ask about pointers.
bool find_calls();
// Throws Error if the driver is too old for the other calls. find_calls() must have returned true.
void require_all_calls();
// Returns the driver's entry points. find_calls() must have returned true.
const abi::Calls& calls() noexcept;

// Makes the Error for a failed call. Its status is device_error, unless another says more.
Error failure_of(const char* symbol, abi::Result result);

// Makes the call, and throws Error unless it succeeds.
template <typename... Parameters>
void must(const abi::Call<Parameters...>& call, std::type_identity_t<Parameters>... arguments) {
  const abi::Result result = call(arguments...);
  if (result != abi::result::success) throw failure_of(call.symbol, result);
}

// While it exists, this thread's calls do not invalidate a graph that the application is capturing,
// unless they wait for the capturing stream or set the context's flags.
class Relaxed : Immovable {
 public:
  Relaxed() noexcept;
  ~Relaxed();

 private:
  int mode_ = abi::relaxed_capture;
  bool exchanged_;
};

// Makes a context current on this thread, relaxed, and then puts back what the application had.
class Scope : Immovable {
 public:
  // Throws Error.
  explicit Scope(abi::Context context);
  // This form is for destructors, which try their calls whether or not the context became current.
  Scope(abi::Context context, std::nothrow_t /*tag*/) noexcept;
  ~Scope();

 private:
  abi::Result pushed_;
  Relaxed relaxed_;
};

// Destroys an event in its own context.
struct EventDeleter {
  abi::Context context = nullptr;

  void operator()(abi::Event event) const noexcept;
};
using Event = std::unique_ptr<abi::OpaqueEvent, EventDeleter>;

// `context` must be current. Throws Error.
Event make_event(abi::Context context);

}  // namespace polyrail::cuda
