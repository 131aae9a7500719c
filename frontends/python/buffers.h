// Finds the memory of Python objects, and keeps it from being freed or moved. All of it needs the
// interpreter's lock, destructors too.
#pragma once

#include <polyrail/context.h>
#include <polyrail/operation.h>

#include <memory>
#include <span>
#include <vector>

#include "anchor.h"
#include "base/immovable.h"
#include "interpreter.h"

namespace polyrail::python {

namespace dlpack {
struct Exchange;
struct Versioned;
}  // namespace dlpack

struct Pointer {
  Bytes bytes;
  nb::object owner;
};

// To `inspect` is to read at once, so nothing need keep the memory in place.
enum class Use : std::uint8_t { inspect, read, write };

// One object's bytes. It never moves, because an exporter may point into its Py_buffer.
class View : Immovable {
 public:
  enum class Number : std::uint8_t { other, signed_integer, unsigned_integer };

  View() noexcept {}  // NOLINT(*-use-equals-default): that would first zero all of it
  ~View();

  // Takes the object's memory. Call it only once. `name` is the argument's, for errors.
  void take(nb::handle object, Use use, const char* name);
  // Gives the stream that follows the work which a GPU tensor's framework has queued by now.
  [[nodiscard]] CudaStream current_stream() const;
  // Shows the garbage collector the objects that the view holds.
  int traverse(visitproc visit, void* arg) const;

  Bytes bytes;
  MemoryKind kind = MemoryKind::host;
  int gpu = -1;  // its number, if the object has told
  bool writable = true;
  Number number = Number::other;  // only for Use::inspect
  std::size_t number_bytes = 0;
  int dimensions = 1;

 private:
  bool take_buffer(Use use, const char* name);
  void take_tensor(const char* name);
  void hold_storage(TorchTensor tensor, const char* name);
  void release_export() noexcept;
  template <typename Tensor>
  void describe(const Tensor& tensor, std::uint64_t flags, const char* name);

  nb::object object_;
  nb::object keeper_;  // a DLPack capsule
  Anchor anchor_;
  Export buffer_;
  dlpack::Versioned* tensor_ = nullptr;
  const dlpack::Exchange* exchange_ = nullptr;
};

// A placement is what the library is told of a transfer's memory.
struct Placement {
  MemoryKind memory = MemoryKind::host;
  CudaStream after{};
};

// Holds one buffer, or a list of them.
class Buffers {
 public:
  void take(nb::handle object, Use use, const char* name);
  void take_one(nb::handle object, Use use, const char* name) { one_.take(object, use, name); }

  [[nodiscard]] std::span<const View> views() const noexcept {
    return many_ ? std::span<const View>(many_.get(), count_) : std::span(&one_, 1);
  }
  [[nodiscard]] bool is_list() const noexcept { return many_ != nullptr; }
  [[nodiscard]] Bytes only() const noexcept { return one_.bytes; }
  [[nodiscard]] std::size_t size() const noexcept;
  [[nodiscard]] MemoryKind kind() const noexcept;
  // `stream` is the caller's choice, or None.
  [[nodiscard]] Placement placement(const Context& context, nb::handle stream) const;
  // Waits for the work that the frameworks of its GPU tensors have queued by now.
  void finish_streams() const;

  // Gives the buffers as the parts of a message or a region.
  template <typename Span>
  [[nodiscard]] std::vector<Span> parts() const {
    if (count_ > max_parts) fail(PyExc_ValueError, "a message or region has at most 1,024 buffers");
    std::vector<Span> all;
    all.reserve(views().size());
    for (const View& view : views()) all.emplace_back(view.bytes);
    return all;
  }

 private:
  View one_;
  std::unique_ptr<View[]> many_;
  std::size_t count_ = 0;
};

// Page numbers or offsets, from an array or a list.
template <typename Index>
std::vector<Index> indices(nb::handle object, const char* name);

}  // namespace polyrail::python
