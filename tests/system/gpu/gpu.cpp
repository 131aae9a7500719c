#include "system/gpu/gpu.h"

#include <gtest/gtest.h>

#include <cstring>

#include "support/process.h"

namespace polyrail::test {
namespace {

using cuda::must;
using cuda::pointer_to;

constexpr std::size_t guard_bytes = 256;
constexpr std::uint64_t guard_seed = 0x67'7561'7264;
// As PyTorch does, we reserve far more than we map.
constexpr std::size_t spare_reservation = 64 * mib;

const cuda::Driver& cu() { return cuda::driver(); }

bool is_virtual(Place place) { return place == Place::segments || place == Place::unshareable; }

cuda::BlockProperties properties_of(Place place, int device) {
  return {.handle_types = place == Place::segments ? cuda::by_descriptor : 0,
          .location = {.id = device}};
}

std::size_t granule_of(Place place, int device) {
  const auto properties = properties_of(place, device);
  std::size_t granule = 0;
  must(cu().granularity(&granule, &properties, 0));
  return granule;
}

void need_device(int device) {
  int count = 0;
  if (const cuda::Result result = cu().init(0); result != cuda::Result::success) {
    throw Skip{"there is no GPU: cuInit gave " + testing::PrintToString(result)};
  }
  must(cu().device_count(&count));
  if (device >= count) throw Skip{"it needs " + std::to_string(device + 1) + " GPUs"};
}

}  // namespace

void PrintTo(Place place, std::ostream* out) {
  constexpr std::array names{"host",   "device",  "segments", "unshareable",
                             "pooled", "managed", "pinned"};
  *out << names.at(static_cast<std::size_t>(place));
}

cuda::ContextHandle Gpu::context(int device) {
  if (!devices_.contains(device)) {
    need_device(device);
    must(cu().retain_primary(&devices_[device].context, device));
    new_stream(device);
  }
  return devices_[device].context;
}

void Gpu::own_context(int device) {
  need_device(device);
  Device& made = devices_[device] = {.primary = false};
  must(cu().create_context(&made.context, 0, device));
  must(cu().pop_context(nullptr));
  new_stream(device);
}

cuda::StreamHandle Gpu::new_stream(int device, unsigned flags) {
  const Current current(context(device));
  must(cu().create_stream(&devices_[device].streams.emplace_back(), flags));
  return devices_[device].streams.back();
}

Gpu::Allocation& Gpu::allocate(Place place, std::size_t size, int device) {
  Allocation made{.place = place, .device = device};
  cuda::Pointer start = 0;
  if (place == Place::host) {
    made.on_host.resize(size + guard_bytes);
    start = (pointer_to(made.on_host.data()) + guard_bytes - 1) / guard_bytes * guard_bytes;
  } else {
    const Current current(context(device));
    void* pinned = nullptr;
    if (place == Place::device) must(cu().allocate(&start, size));
    if (place == Place::managed) must(cu().allocate_managed(&start, size, cuda::attach_global));
    if (place == Place::pooled)
      must(cu().allocate_pooled(&start, size, devices_[device].streams[0]));
    if (place == Place::pinned) must(cu().allocate_host(&pinned, size, 0));
    if (place == Place::pinned) start = pointer_to(pinned);
    if (is_virtual(place)) {
      made.granule = granule_of(place, device);
      size = (size + made.granule - 1) / made.granule * made.granule;
      must(cu().reserve(&start, size + spare_reservation, 0, 0, 0));
      for (std::size_t at = 0; at < size; at += made.granule) map_block(made, start + at);
    }
  }
  made.whole = made.buffer = {reinterpret_cast<std::byte*>(start), size};
  return allocations_.emplace(made.whole.data(), std::move(made)).first->second;
}

void Gpu::map_block(const Allocation& allocation, cuda::Pointer at) {
  const auto properties = properties_of(allocation.place, allocation.device);
  const cuda::AccessRight right{.location = properties.location, .flags = cuda::may_read_and_write};
  cuda::BlockHandle block{};
  must(cu().create_block(&block, allocation.granule, &properties, 0));
  must(cu().map(at, allocation.granule, 0, block, 0));
  must(cu().release_block(block));
  must(cu().set_access(at, allocation.granule, &right, 1));
}

Bytes Gpu::buffer(Place place, std::size_t size, int device) {
  std::size_t start = guard_bytes;
  if (is_virtual(place)) {
    context(device);
    const std::size_t granule = granule_of(place, device);
    start = granule - (std::min(size, granule) / 2 / guard_bytes * guard_bytes);
  }
  Allocation& made = allocate(place, start + size + guard_bytes, device);
  made.buffer = made.whole.subspan(start, size);
  Buffer contents(size + (2 * guard_bytes));
  test::fill(Bytes(contents).first(guard_bytes), guard_seed);
  test::fill(Bytes(contents).last(guard_bytes), guard_seed);
  put(made.whole.subspan(start - guard_bytes, contents.size()), contents);
  return made.buffer;
}

Bytes Gpu::patterned(Place place, std::size_t size, std::uint64_t seed, int device) {
  const Bytes bytes = buffer(place, size, device);
  fill(bytes, seed);
  return bytes;
}

Bytes Gpu::allocation(std::size_t size, std::uint64_t seed) {
  const Bytes bytes = allocate(Place::device, size, 0).whole;
  fill(bytes, seed);
  return bytes;
}

Gpu::Allocation& Gpu::allocation_of(const std::byte* inside) {
  return std::prev(allocations_.upper_bound(inside))->second;
}

void Gpu::free(ConstBytes buffer) {
  const Allocation& doomed = allocation_of(buffer.data());
  if (doomed.buffer.size() != doomed.whole.size()) {
    const std::byte* const start = doomed.buffer.data();
    EXPECT_TRUE(holds({start - guard_bytes, guard_bytes}, guard_seed)) << "before a buffer";
    EXPECT_TRUE(holds({start + doomed.buffer.size(), guard_bytes}, guard_seed)) << "after a buffer";
  }
  if (doomed.place != Place::host) release(doomed);
  allocations_.erase(doomed.whole.data());
}

void Gpu::release(const Allocation& allocation) {
  const Current current(context(allocation.device));
  const cuda::Pointer start = pointer_to(allocation.whole.data());
  const std::size_t size = allocation.whole.size();
  if (is_virtual(allocation.place)) {
    for (std::size_t at = 0; at < size; at += allocation.granule) {
      must(cu().unmap(start + at, allocation.granule));
    }
    must(cu().unreserve(start, size + spare_reservation));
  } else if (allocation.place == Place::pinned) {
    must(cu().deallocate_host(allocation.whole.data()));
  } else {
    must(cu().deallocate(start));
  }
}

Bytes Gpu::replace_block(Bytes buffer, std::size_t offset) {
  const Allocation& allocation = allocation_of(buffer.data());
  const Current current(context(allocation.device));
  const std::size_t granule = allocation.granule;
  const cuda::Pointer at = pointer_to(&buffer[offset]) / granule * granule;
  must(cu().unmap(at, granule));
  map_block(allocation, at);
  return buffer.subspan(at - pointer_to(buffer.data()), granule);
}

void Gpu::copy(const Allocation& allocation, std::byte* to, const std::byte* from,
               std::size_t size) {
  if (allocation.place == Place::host) {
    std::memcpy(to, from, size);
    return;
  }
  const Current current(context(allocation.device));
  const cuda::StreamHandle stream = devices_[allocation.device].streams[0];
  must(cu().copy_async(pointer_to(to), pointer_to(from), size, stream));
  must(cu().synchronize_stream(stream));
}

void Gpu::put(Bytes to, ConstBytes from) {
  if (!to.empty()) copy(allocation_of(to.data()), to.data(), from.data(), to.size());
}

Buffer Gpu::get(ConstBytes from) {
  Buffer bytes(from.size());
  if (!from.empty()) copy(allocation_of(from.data()), bytes.data(), from.data(), from.size());
  return bytes;
}

void Gpu::finish() {
  if (excused_) return;
  while (!allocations_.empty()) free(allocations_.begin()->second.whole);
  // Had we given up the contexts first, what the library left in them would go unseen.
  for (const auto& [ordinal, device] : devices_) {
    for (const cuda::StreamHandle stream : device.streams) must(cu().destroy_stream(stream));
  }
  if (!devices_.empty() && on_model()) {
    EXPECT_EQ(cuda::controls().held(), cuda::Held{.context_references = devices_.size()});
  }
  for (const auto& [ordinal, device] : std::exchange(devices_, {})) {
    must(device.primary ? cu().release_primary(ordinal) : cu().destroy_context(device.context));
  }
}

Gpu& gpu() {
  static Gpu only;
  return only;
}

bool on_model() { return cu().controls != nullptr; }

Gate::Gate(cuda::StreamHandle stream, int device)
    : context_(gpu().context(device)), stream_(stream) {
  const Current current(context_);
  const auto hold = [](void* open) {
    await("a gate to open", [&] { return static_cast<std::atomic<bool>*>(open)->load(); });
  };
  must(cu().launch_on_host(stream, hold, &open_));
}

Gate::~Gate() {
  open();
  const Current current(context_);
  EXPECT_EQ(cu().synchronize_stream(stream_), cuda::Result::success);
}

void Gate::then_copy(Bytes to, ConstBytes from) const {
  const Current current(context_);
  must(cu().copy_async(pointer_to(to.data()), pointer_to(from.data()), to.size(), stream_));
}

Capture::Capture(cuda::StreamHandle stream) : stream_(stream) {
  const Current current(gpu().context());
  must(cu().begin_capture(stream, cuda::capture_global));
}

bool Capture::end() {
  const Current current(gpu().context());
  cuda::GraphHandle graph{};
  return cu().end_capture(stream_, &graph) == cuda::Result::success;
}

}  // namespace polyrail::test
