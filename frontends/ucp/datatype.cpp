#include "datatype.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "errors.h"
#include "newer.h"

namespace polyrail::ucp {

// A generic datatype is the address of this, with its class in the lowest bits.
struct alignas(UCP_DATATYPE_CLASS_MASK + 1) Generic {
  ucp_generic_dt_ops_t calls;
  void* context;
};

namespace {

const Generic* generic_of(ucp_datatype_t datatype) noexcept {
  if ((datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_GENERIC) return nullptr;
  return reinterpret_cast<const Generic*>(datatype - UCP_DATATYPE_GENERIC);
}

}  // namespace

Buffer::Buffer(const Described& described, Use use)
    : generic_(generic_of(described.datatype)), memory_(described.memory) {
  const auto [start, count, datatype, memory] = described;
  if (generic_ != nullptr) {
    state_ = use == Use::pack
                 ? generic_->calls.start_pack(generic_->context, start, count)
                 // NOLINTNEXTLINE(*-const-cast): a receive's buffer was given as writable
                 : generic_->calls.start_unpack(generic_->context, const_cast<void*>(start), count);
    size_ = generic_->calls.packed_size(state_);
    return;
  }
  if (is_contiguous(datatype)) {
    parts_.push_back(contiguous_bytes(start, count, datatype));
  } else if (datatype == ucp_dt_make_iov()) {
    for (const ucp_dt_iov_t& part : std::span(static_cast<const ucp_dt_iov_t*>(start), count)) {
      if (part.length != 0) parts_.emplace_back(static_cast<std::byte*>(part.buffer), part.length);
    }
  } else {
    throw Error(Status::unsupported, "the datatype is not contiguous, an iov or generic");
  }
  for (const Bytes part : parts_) size_ += part.size();
}

bool Buffer::is_on_gpu(const Context& library) const {
  return memory_ != MemoryKind::host && std::ranges::any_of(parts_, [&](Bytes part) {
           return library.memory_kind(part) == MemoryKind::cuda;
         });
}

std::size_t Buffer::pack(std::size_t offset, Bytes into) noexcept {
  if (into.empty()) return 0;
  if (generic_ != nullptr) return generic_->calls.pack(state_, offset, into.data(), into.size());
  std::byte* to = into.data();
  visit(offset, into.size(), [&](Bytes part) { to = std::ranges::copy(part, to).out; });
  return static_cast<std::size_t>(to - into.data());
}

ucs_status_t Buffer::unpack(std::size_t offset, ConstBytes from) noexcept {
  if (from.empty()) return UCS_OK;
  if (generic_ != nullptr) return generic_->calls.unpack(state_, offset, from.data(), from.size());
  visit(offset, from.size(), [&](Bytes part) {
    std::memcpy(part.data(), from.data(), part.size());
    from = from.subspan(part.size());
  });
  return UCS_OK;
}

void Buffer::finish() noexcept {
  if (generic_ != nullptr) generic_->calls.finish(state_);
}

ucs_status_t newer::dt_query(ucp_datatype_t datatype, DatatypeAttributes* attr) {
  return guarded("ucp_dt_query", [&] {
    const bool has_buffer = has(*attr, DatatypeAttributes::has_buffer);
    if (!has_buffer && !is_contiguous(datatype))
      throw Error(Status::invalid_argument, "the size of this datatype depends on a buffer");
    Described described(has_buffer ? attr->buffer : nullptr,
                        has(*attr, DatatypeAttributes::has_count) ? attr->count : 1, {});
    described.datatype = datatype;
    Buffer buffer(described, Buffer::Use::pack);
    attr->packed_size = buffer.size();
    buffer.finish();
    return UCS_OK;
  });
}

}  // namespace polyrail::ucp

using namespace polyrail::ucp;

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t* ops, void* context,
                                   ucp_datatype_t* datatype_p) {
  return guarded(__func__, [&] {
    *datatype_p =
        reinterpret_cast<ucp_datatype_t>(new Generic{*ops, context}) + UCP_DATATYPE_GENERIC;
    return UCS_OK;
  });
}

void ucp_dt_destroy(ucp_datatype_t datatype) { delete generic_of(datatype); }
