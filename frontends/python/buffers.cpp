// Lists of buffers, and arrays of indices.
#include "buffers.h"

#include <polyrail/transfer.h>

#include <limits>

#include "base/bytes.h"
#include "streams.h"

namespace polyrail::python {
namespace {

bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

CudaStream stream_of(nb::handle stream) {
  const nb::object handle = nb::getattr(stream, "cuda_stream", stream);
  return CudaStream(reinterpret_cast<void*>(natural(handle, "stream")));
}

void check_count(std::size_t count, const char* name) {
  if (count > max_pieces) fail(PyExc_ValueError, std::string(name) + " has over 4,194,304 items");
}

[[noreturn]] void refuse_index(const char* name, std::uint64_t most) {
  fail(PyExc_ValueError, std::string(name) + " must be from 0 to " + std::to_string(most));
}

// The loop has no branch, so that it is vectorised.
template <typename Index, typename Given>
std::vector<Index> convert(ConstBytes bytes, const char* name) {
  constexpr std::uint64_t most =
      std::min<std::uint64_t>(std::numeric_limits<Index>::max(), std::numeric_limits<Given>::max());
  std::vector<Index> all(bytes.size() / sizeof(Given));
  std::make_unsigned_t<Given> seen = 0;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const auto value = load<std::make_unsigned_t<Given>>(bytes.data() + i * sizeof(Given));
    seen |= value;
    all[i] = static_cast<Index>(value);
  }
  if (seen > most) refuse_index(name, most);
  return all;
}

template <typename Index>
std::vector<Index> from_sequence(nb::handle sequence, const char* name) {
  check_count(nb::len(sequence), name);
  const nb::tuple items(sequence);
  std::vector<Index> all;
  all.reserve(items.size());
  for (const nb::handle item : items) {
    if (PyBool_Check(item.ptr())) fail(PyExc_TypeError, std::string(name) + " cannot be a mask");
    const std::uint64_t value = natural(item, name);
    all.push_back(static_cast<Index>(value));
    if (all.back() != value) refuse_index(name, std::numeric_limits<Index>::max());
  }
  return all;
}

}  // namespace

void Buffers::take(nb::handle object, Use use, const char* name) {
  if (!is_list_or_tuple(object)) [[likely]] {
    one_.take(object, use, name);
    return;
  }
  const nb::tuple items(object);  // a list could change while its items are exported
  many_ = std::make_unique<View[]>(items.size());
  for (const nb::handle item : items) many_[count_++].take(item, use, "an item of the list");
}

std::size_t Buffers::size() const noexcept {
  std::size_t total = 0;
  for (const View& view : views()) total += view.bytes.size();
  return total;
}

MemoryKind Buffers::kind() const noexcept {
  if (!is_list()) return one_.kind;
  const auto is_host = [](const View& view) { return view.kind == MemoryKind::host; };
  return std::ranges::all_of(views(), is_host) ? MemoryKind::host : MemoryKind::detect;
}

Placement Buffers::placement(const Context& context, nb::handle stream) const {
  const MemoryKind memory = kind();
  if (!stream.is_none()) return {.memory = memory, .after = stream_of(stream)};
  if (memory == MemoryKind::host) return {};
  const View* on_gpu = nullptr;
  for (const View& view : views()) {
    if (view.gpu < 0) continue;
    if (on_gpu != nullptr && on_gpu->gpu != view.gpu) {
      fail(PyExc_ValueError, "the tensors are on several GPUs, so name the `stream` to wait for");
    }
    on_gpu = &view;
  }
  if (on_gpu != nullptr) return {.memory = memory, .after = on_gpu->current_stream()};
  // A Pointer has no framework to ask, so it waits for the default stream.
  const bool points_to_gpu = std::ranges::any_of(views(), [&](const View& view) {
    return view.kind != MemoryKind::host && context.memory_kind(view.bytes) == MemoryKind::cuda;
  });
  return {.memory = memory, .after = points_to_gpu ? CudaStream(nullptr) : CudaStream()};
}

void Buffers::finish_streams() const {
  int finished = -1;
  for (const View& view : views()) {
    if (view.gpu < 0 || view.gpu == std::exchange(finished, view.gpu)) continue;
    const CudaStream stream = view.current_stream();
    const WithoutGil unlocked;
    finish_stream(view.gpu, stream);
  }
}

template <typename Index>
std::vector<Index> indices(nb::handle object, const char* name) {
  if (is_list_or_tuple(object) || PyRange_Check(object.ptr())) {
    return from_sequence<Index>(object, name);
  }
  View view;
  view.take(object, Use::inspect, name);
  if (view.number == View::Number::other || (view.number_bytes != 4 && view.number_bytes != 8)) {
    fail(PyExc_TypeError, std::string(name) + " must hold 32- or 64-bit integers");
  }
  if (view.kind != MemoryKind::host) {
    fail(PyExc_ValueError, std::string(name) + " must be in host memory");
  }
  if (view.dimensions != 1) fail(PyExc_ValueError, std::string(name) + " must have one dimension");
  check_count(view.bytes.size() / view.number_bytes, name);
  if (view.number == View::Number::signed_integer) {
    return view.number_bytes == 4 ? convert<Index, std::int32_t>(view.bytes, name)
                                  : convert<Index, std::int64_t>(view.bytes, name);
  }
  return view.number_bytes == 4 ? convert<Index, std::uint32_t>(view.bytes, name)
                                : convert<Index, std::uint64_t>(view.bytes, name);
}

template std::vector<std::uint32_t> indices(nb::handle, const char*);
template std::vector<std::uint64_t> indices(nb::handle, const char*);

}  // namespace polyrail::python
