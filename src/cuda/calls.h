// Calling the driver: its entry points, its errors, and the context that a call runs in.
#pragma once

#include <polyrail/status.h>

#include <memory>
#include <type_traits>

#include "base/immovable.h"
#include "cuda/abi.h"

namespace polyrail::cuda {

// Whether the application has loaded a driver, and we can ask that about pointers.
bool find_calls();
// Once it has: throws Error if the driver is too old for the other calls.
void require_all_calls();
// Once it has.
const abi::Calls& calls() noexcept;

// Its status is device_error, or out_of_resources.
Error failure_of(const char* symbol, abi::Result result);

// Throws Error unless it succeeds.
template <typename... Parameters>
void must(const abi::Call<Parameters...>& call, std::type_identity_t<Parameters>... arguments) {
  const abi::Result result = call(arguments...);
  if (result != abi::result::success) throw failure_of(call.symbol, result);
}

// Makes a context current on this thread, and then puts back what the application had. Meanwhile
// our calls do not break a graph that the application is capturing.
class Scope : Immovable {
 public:
  // Throws Error.
  explicit Scope(abi::Context context);
  // For destructors, which try their calls whether or not this has worked.
  Scope(abi::Context context, std::nothrow_t /*tag*/) noexcept;
  ~Scope();

 private:
  abi::Result pushed_;
  int capture_mode_ = abi::relaxed_capture;
  bool exchanged_;
};

// An event that is destroyed in its context.
struct EventDeleter {
  abi::Context context = nullptr;

  void operator()(abi::Event event) const noexcept;
};
using Event = std::unique_ptr<abi::OpaqueEvent, EventDeleter>;

// The context is current. Throws Error.
Event make_event(abi::Context context);

}  // namespace polyrail::cuda
