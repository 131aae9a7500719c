#include "cuda/calls.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <atomic>

#include "cuda/presence.h"

namespace polyrail::cuda {
namespace {

struct Resolved {
  abi::Calls calls;
  const char* missing = nullptr;
};

// The exchange in resolve_all() publishes the table, and each load acquires it to see its contents.
std::atomic<const Resolved*> resolved_calls{nullptr};

template <typename... Parameters>
void resolve(void* driver, abi::Call<Parameters...>& call, const char*& missing) noexcept {
  call.function = reinterpret_cast<decltype(call.function)>(dlsym(driver, call.symbol));
  if (call.function == nullptr) missing = call.symbol;
}

// Resolves the calls with no lock, which a fork or the loader's own lock could find held. If
// threads race, the first table wins, and is never freed.
const Resolved& resolve_all(void* driver) {
  auto made = std::make_unique<Resolved>();
#define POLYRAIL_CUDA_RESOLVE(name, ...) resolve(driver, made->calls.name, made->missing);
  POLYRAIL_CUDA_CALLS(POLYRAIL_CUDA_RESOLVE)
#undef POLYRAIL_CUDA_RESOLVE
  const char* optional = nullptr;
  resolve(driver, made->calls.export_range, optional);
  resolve(driver, made->calls.set_context_flags, optional);
  resolve(driver, made->calls.copy_batch, optional);
  const Resolved* winner = nullptr;
  return resolved_calls.compare_exchange_strong(winner, made.get()) ? *made.release() : *winner;
}

}  // namespace

bool find_calls() {
  const Resolved* known = resolved_calls.load(std::memory_order_acquire);
  if (known == nullptr) {
    void* const driver = find_driver();
    if (driver == nullptr) return false;
    known = &resolve_all(driver);
  }
  return known->calls.attributes.function != nullptr && known->calls.error_name.function != nullptr;
}

void require_all_calls() {
  const char* const missing = resolved_calls.load(std::memory_order_acquire)->missing;
  if (missing == nullptr) return;
  throw Error(Status::unsupported, fmt::format("the CUDA driver has no {}; upgrade it", missing));
}

const abi::Calls& calls() noexcept { return resolved_calls.load(std::memory_order_acquire)->calls; }

Error failure_of(const char* symbol, abi::Result result) {
  const char* name = nullptr;
  if (calls().error_name(result, &name) != abi::result::success) name = nullptr;
  Status status = Status::device_error;
  if (result == abi::result::out_of_memory) status = Status::out_of_resources;
  if (result == abi::result::capture_unsupported) status = Status::stream_capturing;
  return {status,
          fmt::format("{} failed with {} ({})", symbol, name != nullptr ? name : "error", result)};
}

Relaxed::Relaxed() noexcept
    : exchanged_(calls().exchange_capture_mode(&mode_) == abi::result::success) {}

Relaxed::~Relaxed() {
  if (exchanged_) calls().exchange_capture_mode(&mode_);
}

Scope::Scope(abi::Context context, std::nothrow_t /*tag*/) noexcept
    : pushed_(calls().push_context(context)) {}

// The other constructor has finished, so a throw runs the destructor.
Scope::Scope(abi::Context context) : Scope(context, std::nothrow) {
  if (pushed_ != abi::result::success) throw failure_of(calls().push_context.symbol, pushed_);
}

Scope::~Scope() {
  abi::Context popped = nullptr;
  if (pushed_ == abi::result::success) calls().pop_context(&popped);
}

void EventDeleter::operator()(abi::Event event) const noexcept {
  const Scope scope(context, std::nothrow);
  calls().destroy_event(event);
}

Event make_event(abi::Context context) {
  abi::Event event = nullptr;
  must(calls().create_event, &event, abi::untimed_event);
  return {event, {context}};
}

}  // namespace polyrail::cuda
