// Puts an operation after the application's earlier work on its buffers: the work in a stream that
// it names, or else its synchronous copies, which can return before their bytes have landed.
#include "cuda/ordering.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "cuda/gpus.h"
#include "cuda/locating.h"
#include "cuda/presence.h"

namespace polyrail::cuda {
namespace {

// Captured work does not run, and to wait for it would invalidate the application's graph. The
// legacy stream counts as capturing while a stream that takes turns with it is.
void require_no_capture(abi::Stream stream) {
  int status = 0;
  const abi::Result result = calls().capture_status(stream, &status);
  if (result != abi::result::success && result != abi::result::capture_implicit) {
    throw failure_of(calls().capture_status.symbol, result);
  }
  if (result == abi::result::success && status == 0) return;
  throw Error(Status::stream_capturing, "the stream to wait for is capturing a graph");
}

// Asking is far cheaper than an event. But a blocking stream also follows the legacy stream's work,
// which the answer leaves out.
bool has_nothing_before_it(abi::Stream stream) noexcept {
  unsigned flags = 0;
  const bool tells_all = reinterpret_cast<std::uint64_t>(stream) <= abi::legacy_stream ||
                         (calls().stream_flags(stream, &flags) == abi::result::success &&
                          (flags & abi::non_blocking_stream) != 0);
  return tells_all && calls().query_stream(stream) == abi::result::success;
}

// This marker passes once one handle's stream has come this far in each of the given contexts.
class StreamMarker final : public device::Marker {
 public:
  StreamMarker(std::span<const abi::Context> contexts, abi::Stream stream) {
    for (const abi::Context context : contexts) {
      const Scope scope(context);
      require_no_capture(stream);
      if (has_nothing_before_it(stream)) continue;
      must(calls().record_event, events_.emplace_back(make_event(context)).get(), stream);
    }
  }

  bool passed() override {
    for (; !events_.empty(); events_.pop_back()) {
      const Scope scope(events_.back().get_deleter().context);
      const abi::Result result = calls().query_event(events_.back().get());
      if (result == abi::result::not_ready) return false;
      if (result != abi::result::success) throw failure_of(calls().query_event.symbol, result);
    }
    return true;
  }

 private:
  std::vector<Event> events_;
};

// Returns the stream's context, or null for a default stream in a thread that has no context.
abi::Context context_of(abi::Stream stream) {
  abi::Context context = nullptr;
  const abi::Result result = calls().stream_context(stream, &context);
  if (result == abi::result::success) return context;
  if (result == abi::result::invalid_context) return nullptr;
  throw failure_of(calls().stream_context.symbol, result);
}

abi::Stream stream_at(std::uint64_t handle) noexcept {
  return reinterpret_cast<abi::Stream>(handle);
}

// Counts the threads that may have set a context's flag, and have yet to wait for its copies. The
// count is sequentially consistent, so that whoever sees such a flag also sees the count.
class Unsettled : Immovable {
 public:
  Unsettled() noexcept { ++count; }
  ~Unsettled() { --count; }

  static inline constinit std::atomic<unsigned> count{0};
};

// Setting the flag takes a lock in the driver that a thread can hold while it launches a kernel. So
// the flag is set only where it is missing, and under no lock of ours. The driver does not wait for
// the copies that are under way, so we do. A driver that has no flag makes us wait each time.
void make_context_synchronous(abi::Context context) {
  const Scope scope(context);
  unsigned flags = 0;
  must(calls().context_flags, &flags);
  const bool flagged = (flags & abi::synchronous_context) != 0;
  if (flagged && Unsettled::count == 0) return;
  require_no_capture(stream_at(abi::legacy_stream));
  std::optional<Unsettled> unsettled;
  if (!flagged && calls().set_context_flags.function != nullptr) {
    unsettled.emplace();
    must(calls().set_context_flags, flags | abi::synchronous_context);
  }
  must(calls().drain_stream, stream_at(abi::legacy_stream));
}

}  // namespace

// The driver waits for the copies that are under way when it sets an allocation's attribute.
void make_copies_synchronous(abi::Pointer address, abi::Context owner, bool takes_attribute) {
  if (takes_attribute) {
    if (attributes_of(address, abi::Attribute::synchronous)[0] != 0) return;
    const Scope scope(owner);
    const unsigned on = 1;
    if (calls().set_attribute(&on, abi::Attribute::synchronous, address) == abi::result::success) {
      return;
    }
  }
  make_context_synchronous(owner);
  const abi::Context current = context_of(stream_at(abi::legacy_stream));
  if (current != nullptr && current != owner) make_context_synchronous(current);
}

void make_current_context_synchronous() noexcept try {
  if (is_surely_absent() || !find_calls()) return;
  require_all_calls();
  const abi::Context current = context_of(stream_at(abi::legacy_stream));
  if (current != nullptr) make_context_synchronous(current);
} catch (const std::exception&) {
  return;
}

void await_copies_if_managed(const void* buffer) {
  if (is_surely_absent() || !find_calls()) return;
  const auto address = reinterpret_cast<abi::Pointer>(buffer);
  std::array<std::uint64_t, 2> values{};
  query(address, std::array{abi::Attribute::is_managed, abi::Attribute::context}, values);
  const auto [managed, owner] = values;
  if (managed == 0) return;
  require_all_calls();
  const abi::Context context = owner != 0 ? reinterpret_cast<abi::Context>(owner)
                                          : context_of(stream_at(abi::legacy_stream));
  if (context != nullptr) make_copies_synchronous(address, context, true);
}

// A default stream's handle is the same in every context. CUDA takes it for the calling thread's,
// while a framework means that of the tensor's GPU, so the marker waits for both.
std::shared_ptr<device::Marker> Gpus::mark(CudaStream stream, const device::Placement* placement) {
  if (!find_calls()) return nullptr;
  require_all_calls();
  std::vector<abi::Context> contexts;
  const auto include = [&](abi::Context each) {
    if (each != nullptr && std::ranges::count(contexts, each) == 0) contexts.push_back(each);
  };
  include(context_of(stream_at(stream.handle())));
  if (stream.handle() <= abi::per_thread_stream) {
    if (placement != nullptr) {
      for (const device::Allocation& each : placement->allocations) {
        include(reinterpret_cast<abi::Context>(each.context));
      }
    }
    // Managed memory has no placement, and can be anywhere that the CPU's memory can.
    const bool all_placed = placement != nullptr && placement->uniform;
    for (std::uint64_t left = all_placed ? 0 : managed_devices_.load(); left != 0;
         left &= left - 1) {
      include(context(std::countr_zero(left)));
    }
  }
  if (contexts.empty())
    throw failure_of(calls().stream_context.symbol, abi::result::invalid_context);
  return std::make_shared<StreamMarker>(contexts, stream_at(stream.handle()));
}

}  // namespace polyrail::cuda
