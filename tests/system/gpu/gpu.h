// A process's GPU memory, as an application would hold it. It uses the driver's API alone, so it is
// the same on the model and on a real GPU. It leaves no context current.
#pragma once

#include <polyrail/operation.h>

#include <atomic>
#include <iosfwd>
#include <map>
#include <memory>
#include <vector>

#include "models/cuda/driver.h"
#include "support/pattern.h"

namespace polyrail::test {

enum class Place : std::uint8_t {
  host,
  device,       // cuMemAlloc
  segments,     // virtual memory that lies in two or more blocks, as PyTorch's expandable segments
  unshareable,  // the same, made without a handle type
  pooled,
  managed,
  pinned,
};
void PrintTo(Place place, std::ostream* out);

inline CudaStream named(cuda::StreamHandle stream) {
  return CudaStream(reinterpret_cast<void*>(stream));
}

// Makes a context current while it exists.
class Current {
 public:
  explicit Current(cuda::ContextHandle context) {
    cuda::must(cuda::driver().push_context(context));
  }
  ~Current() { cuda::driver().pop_context(nullptr); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
};

// Whatever touches the driver throws Skip if there is none, or no such device.
class Gpu {
 public:
  // The primary one, unless own_context() came first.
  cuda::ContextHandle context(int device = 0);
  // Makes a context that is not the primary one, for all that follows on this device.
  void own_context(int device = 0);
  cuda::StreamHandle new_stream(int device = 0, unsigned flags = cuda::non_blocking);

  // Blank, and inside its allocation, between bytes that must stay as they are. It starts on a
  // multiple of 256. Place::host does not load the driver.
  Bytes buffer(Place place, std::size_t size, int device = 0);
  Bytes patterned(Place place, std::size_t size, std::uint64_t seed, int device = 0);
  // One whole allocation by cuMemAlloc.
  Bytes allocation(std::size_t size, std::uint64_t seed);
  void free(ConstBytes buffer);
  // Puts a new block in the place of the one that holds this byte, and gives what the buffer has
  // of it.
  Bytes replace_block(Bytes buffer, std::size_t offset);

  // These take any part of a buffer. They use a stream of their own, and wait for no other.
  void put(Bytes to, ConstBytes from);
  Buffer get(ConstBytes from);
  void fill(Bytes to, std::uint64_t seed) { put(to, pattern(to.size(), seed)); }
  bool holds(ConstBytes bytes, std::uint64_t seed) { return test::holds(get(bytes), seed); }
  bool blank(ConstBytes bytes) { return test::blank(get(bytes)); }

  // Frees everything. The model must then hold nothing, so the library has leaked nothing.
  void finish();
  // For a test that has ruined a context, or made a release fail.
  void excuse_leaks() { excused_ = true; }

 private:
  struct Device {
    cuda::ContextHandle context{};
    bool primary = true;
    std::vector<cuda::StreamHandle> streams{};  // the first is for put() and get()
  };
  struct Allocation {
    Place place;
    int device;
    Bytes whole{};
    Bytes buffer{};
    std::size_t granule = 0;
    Buffer on_host{};
  };

  Allocation& allocate(Place place, std::size_t size, int device);
  Allocation& allocation_of(const std::byte* inside);
  void map_block(const Allocation& allocation, cuda::Pointer at);
  void copy(const Allocation& allocation, std::byte* to, const std::byte* from, std::size_t size);
  void release(const Allocation& allocation);

  std::map<int, Device> devices_;
  std::map<const std::byte*, Allocation> allocations_;
  bool excused_ = false;
};

Gpu& gpu();
bool on_model();

// Holds up a stream, as a long kernel would, until it is opened.
class Gate {
 public:
  explicit Gate(cuda::StreamHandle stream, int device = 0);
  // Opens it, and waits for the stream.
  ~Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  // Has the stream copy, once the gate is open. Neither side may be Place::host.
  void then_copy(Bytes to, ConstBytes from) const;
  void open() { open_ = true; }
  [[nodiscard]] CudaStream stream() const { return named(stream_); }

 private:
  cuda::ContextHandle context_;
  cuda::StreamHandle stream_;
  std::atomic<bool> open_{false};
};

// Has a stream of device 0 capture a graph in the global mode, as PyTorch does.
class Capture {
 public:
  explicit Capture(cuda::StreamHandle stream);

  // Returns whether the graph is still valid.
  [[nodiscard]] bool end();

 private:
  cuda::StreamHandle stream_;
};

}  // namespace polyrail::test
