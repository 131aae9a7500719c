// The caller's buffer, as a datatype describes it.
#pragma once

#include <polyrail/context.h>
#include <polyrail/operation.h>
#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/immovable.h"
#include "fields.h"

namespace polyrail::ucp {

inline bool is_contiguous(ucp_datatype_t datatype) noexcept {
  return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
}

inline Bytes contiguous_bytes(const void* start, std::size_t count,
                              ucp_datatype_t datatype) noexcept {
  // UCP has one description for buffers that are read and those that are written.
  return {static_cast<std::byte*>(const_cast<void*>(start)),  // NOLINT(*-const-cast)
          count * (datatype >> UCP_DATATYPE_SHIFT)};
}

// What a call says of its buffer.
struct Described {
  Described(const void* first, std::size_t items, const ucp_request_param_t& param) noexcept
      : start(first), count(items), datatype(datatype_of(param)), memory(memory_kind_of(param)) {}
  explicit Described(ConstBytes bytes) noexcept : Described(bytes.data(), bytes.size(), {}) {}

  const void* start;
  std::size_t count;
  ucp_datatype_t datatype;
  MemoryKind memory;
};

struct Generic;

// Offsets count packed bytes, and cost least when they grow from one call to the next.
class Buffer : Immovable {
 public:
  enum class Use : std::uint8_t { pack, unpack };

  Buffer(const Described& described, Use use);  // throws Error

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] MemoryKind memory() const noexcept { return memory_; }
  [[nodiscard]] bool is_generic() const noexcept { return generic_ != nullptr; }
  // Returns whether the library can take the buffer as it is. Any other is packed and unpacked.
  [[nodiscard]] bool is_direct() const noexcept {
    return !is_generic() && parts_.size() <= max_parts;
  }
  [[nodiscard]] bool is_on_gpu(const Context& library) const;

  // Gives the parts of a buffer that is not generic, cut to the range and to the buffer's end.
  template <typename Part>
  std::vector<Part> slice(std::size_t offset, std::size_t length) {
    std::vector<Part> parts;
    visit(offset, length, [&](Bytes part) { parts.push_back(part); });
    return parts;
  }
  // Gives how many bytes it has packed. A generic datatype may leave a few of `into` unused.
  std::size_t pack(std::size_t offset, Bytes into) noexcept;
  ucs_status_t unpack(std::size_t offset, ConstBytes from) noexcept;
  // Tells a generic datatype that its work is done. The destructor does not, because a worker that
  // is being destroyed must not call its caller.
  void finish() noexcept;

 private:
  template <typename Take>
  void visit(std::size_t offset, std::size_t length, Take take) {
    if (offset < part_start_) part_ = part_start_ = 0;
    for (; length != 0 && part_ < parts_.size(); part_start_ += parts_[part_++].size()) {
      const Bytes part = parts_[part_];
      if (offset >= part_start_ + part.size()) continue;
      const Bytes rest = part.subspan(offset - part_start_);
      if (length <= rest.size()) return take(rest.first(length));
      take(rest);
      offset += rest.size();
      length -= rest.size();
    }
  }

  std::vector<Bytes> parts_;
  std::size_t part_ = 0;  // the one that holds the latest offset
  std::size_t part_start_ = 0;
  const Generic* generic_ = nullptr;
  void* state_ = nullptr;
  std::size_t size_ = 0;
  MemoryKind memory_;
};

}  // namespace polyrail::ucp
