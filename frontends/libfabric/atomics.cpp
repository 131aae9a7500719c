// Atomics: those of libfabric's types and operations that polyrail has.
#include <polyrail/transfer.h>

#include <array>
#include <cstring>
#include <optional>

#include "buffers.h"
#include "endpoint.h"
#include "offer.h"
#include "transfers.h"

namespace polyrail::fi {
namespace {

// The three families of calls, by their flags in fi_query_atomic().
enum class Family : std::uint64_t {
  plain = 0,
  fetch = FI_FETCH_ATOMIC,
  compare = FI_COMPARE_ATOMIC
};

std::optional<AtomicType> type_for(fi_datatype type) noexcept {
  switch (type) {
    case FI_INT32:
      return AtomicType::int32;
    case FI_UINT32:
      return AtomicType::uint32;
    case FI_INT64:
      return AtomicType::int64;
    case FI_UINT64:
      return AtomicType::uint64;
    case FI_FLOAT:
      return AtomicType::float32;
    case FI_DOUBLE:
      return AtomicType::float64;
    default:
      return std::nullopt;
  }
}

std::optional<AtomicOp> op_for(fi_op op) noexcept {
  switch (op) {
    case FI_MIN:
      return AtomicOp::min;
    case FI_MAX:
      return AtomicOp::max;
    case FI_SUM:
      return AtomicOp::add;
    case FI_BOR:
      return AtomicOp::bit_or;
    case FI_BAND:
      return AtomicOp::bit_and;
    case FI_BXOR:
      return AtomicOp::bit_xor;
    case FI_ATOMIC_READ:
      return AtomicOp::load;
    case FI_ATOMIC_WRITE:
      return AtomicOp::swap;
    case FI_CSWAP:
      return AtomicOp::compare_swap;
    default:
      return std::nullopt;
  }
}

// Gives the size of one value, or 0 if the family does not have this operation for the type.
std::size_t value_size(Family family, fi_datatype type, fi_op op) noexcept {
  const bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR;
  const bool valid = type_for(type) && op_for(op) &&
                     (op == FI_CSWAP) == (family == Family::compare) &&
                     (op != FI_ATOMIC_READ || family == Family::fetch) &&
                     !(bitwise && (type == FI_FLOAT || type == FI_DOUBLE));
  if (!valid) return 0;
  return type == FI_INT32 || type == FI_UINT32 || type == FI_FLOAT ? 4 : 8;
}

template <Family Calls>
int count_if_valid(fid_ep*, fi_datatype type, fi_op op, std::size_t* count) noexcept {
  const std::size_t size = value_size(Calls, type, op);
  if (size == 0) return -FI_EOPNOTSUPP;
  if (count != nullptr) *count = max_atomic_bytes / size;
  return 0;
}

struct Values {
  const fi_ioc* list = nullptr;
  std::size_t count = 0;

  // Calls `visit` for each part, and returns their size together.
  template <typename Visit>
  std::size_t for_each(std::size_t value_bytes, Visit visit) const {
    std::size_t total = 0;
    for (const fi_ioc& part : list_at(list, count)) {
      require(part.count <= (max_atomic_bytes - total) / value_bytes, FI_EMSGSIZE,
              "there are more values than fi_query_atomic() allows");
      require(part.addr != nullptr || part.count == 0, FI_EINVAL, "a buffer is null");
      if (part.count != 0)
        visit(Bytes(static_cast<std::byte*>(part.addr), part.count * value_bytes), total);
      total += part.count * value_bytes;
    }
    return total;
  }
};

using Gathered = std::array<std::byte, max_atomic_bytes>;

ConstBytes gather(Values values, std::size_t value_bytes, Gathered& into) {
  return {into.data(), values.for_each(value_bytes, [&](Bytes part, std::size_t at) {
            std::memcpy(&into[at], part.data(), part.size());
          })};
}

// Several result buffers are filled from one of ours, on completion.
Bytes place_for_results(Values results, std::size_t value_bytes, Pending& ours,
                        std::vector<Bytes>& scatter_to) {
  Bytes only;
  const std::size_t size = results.for_each(value_bytes, [&](Bytes part, std::size_t) {
    only = part;
    if (results.count > 1) scatter_to.push_back(part);
  });
  if (scatter_to.empty()) return only;
  ours.ending = Pending::Ending::scatter;
  ours.need_scratch().bytes.resize(size);
  return ours.scratch->bytes;
}

struct Call {
  Family family = Family::plain;
  Values operands{};
  Values expected{};
  Values results{};
  fi_addr_t peer = FI_ADDR_UNSPEC;
  fi_rma_ioc there{};  // its count is SIZE_MAX where the call has none
  fi_datatype type{};
  fi_op op{};
  void* context = nullptr;
};

// The library copies the operands, so FI_INJECT needs nothing more.
Request start_atomic(Endpoint& endpoint, Pending& ours, const Call& call) {
  const std::size_t size = value_size(call.family, call.type, call.op);
  require(size != 0, FI_EOPNOTSUPP, "no such atomic operation: ask fi_query_atomic()");
  const Values inputs = call.op == FI_ATOMIC_READ ? Values() : call.operands;
  for (const Values values : {inputs, call.expected, call.results}) {
    values.for_each(size, [&](Bytes part, std::size_t) { endpoint.require_host_memory(part); });
  }
  Gathered operands;
  Gathered expected;
  std::vector<Bytes> scatter_to;
  const Atomic atomic{.op = *op_for(call.op),
                      .type = *type_for(call.type),
                      .operands = gather(inputs, size, operands),
                      .expected = gather(call.expected, size, expected),
                      .previous = place_for_results(call.results, size, ours, scatter_to)};
  const std::size_t bytes =
      call.family == Family::plain ? atomic.operands.size() : atomic.previous.size();
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the first require() has ruled that out
  require(bytes != 0 && bytes / size <= call.there.count, FI_EINVAL,
          "there are no values, or more than the remote buffer has");

  const Remote remote = endpoint.remotes.find(endpoint.peers.peer_at(call.peer), call.there.key);
  const Request request = endpoint.native.atomic(
      remote, call.there.addr, atomic,
      {.context = &ours, .fence = endpoint.fenced, .memory = MemoryKind::host});
  if (!scatter_to.empty()) ours.scratch->scatter_to = std::move(scatter_to);
  return request;
}

ssize_t post_atomic(fid_ep* handle, const Call& call, std::uint64_t flags) noexcept {
  Endpoint& endpoint = Endpoint::of(handle);
  const bool plain = call.family == Family::plain;
  const Guard guard(endpoint.lock);
  return endpoint.post(plain ? endpoint.writes : endpoint.reads,
                       FI_ATOMIC | (plain ? FI_WRITE : FI_READ), call.context, flags,
                       [&](Pending& ours) { return start_atomic(endpoint, ours, call); });
}

ssize_t atomic_message(fid_ep* handle, Family family, const fi_msg_atomic* message, Values expected,
                       Values results, std::uint64_t flags) noexcept {
  constexpr std::uint64_t known = transmit_defaults | FI_MORE;
  if ((flags & ~known) != 0) return refuse_flags(flags & ~known);
  if (message == nullptr) return refuse_null_message();
  if (message->rma_iov_count != 1 || message->rma_iov == nullptr) {
    return refuse(FI_EINVAL, "an atomic takes one remote buffer: rma_iov_limit is 1");
  }
  return post_atomic(handle,
                     {family,
                      {message->msg_iov, message->iov_count},
                      expected,
                      results,
                      message->addr,
                      *message->rma_iov,
                      message->datatype,
                      message->op,
                      message->context},
                     flags);
}

ssize_t atomic_lists(fid_ep* handle, Family family, Values operands, Values expected,
                     Values results, fi_addr_t peer, std::uint64_t at, std::uint64_t key,
                     fi_datatype type, fi_op op, void* context,
                     std::uint64_t more_flags = 0) noexcept {
  return post_atomic(
      handle, {family, operands, expected, results, peer, {at, SIZE_MAX, key}, type, op, context},
      Endpoint::of(handle).transmit_flags | more_flags);
}

fi_ioc values_at(const void* buffer, std::size_t count) noexcept {
  return {.addr = const_cast<void*>(buffer), .count = count};
}

// In these, `target` stands for the peer, the address, the key, the type, the operation and, where
// there is one, the context.

template <typename... Target>
ssize_t plain_buffer(fid_ep* handle, const void* buffer, std::size_t count, void*,
                     Target... target) noexcept {
  const fi_ioc operands = values_at(buffer, count);
  return atomic_lists(handle, Family::plain, {&operands, 1}, {}, {}, target...);
}

template <typename... Target>
ssize_t plain_lists(fid_ep* handle, const fi_ioc* operands, void**, std::size_t count,
                    Target... target) noexcept {
  return atomic_lists(handle, Family::plain, {operands, count}, {}, {}, target...);
}

template <typename... Target>
ssize_t plain_injected(fid_ep* handle, const void* buffer, std::size_t count,
                       Target... target) noexcept {
  const fi_ioc operands = values_at(buffer, count);
  return atomic_lists(handle, Family::plain, {&operands, 1}, {}, {}, target..., nullptr,
                      unreported);
}

template <typename... Target>
ssize_t fetch_buffer(fid_ep* handle, const void* buffer, std::size_t count, void*, void* result,
                     void*, Target... target) noexcept {
  const fi_ioc operands = values_at(buffer, count);
  const fi_ioc results = values_at(result, count);
  return atomic_lists(handle, Family::fetch, {&operands, 1}, {}, {&results, 1}, target...);
}

template <typename... Target>
ssize_t fetch_lists(fid_ep* handle, const fi_ioc* operands, void**, std::size_t count,
                    fi_ioc* results, void**, std::size_t result_count, Target... target) noexcept {
  return atomic_lists(handle, Family::fetch, {operands, count}, {}, {results, result_count},
                      target...);
}

template <typename... Target>
ssize_t compare_buffer(fid_ep* handle, const void* buffer, std::size_t count, void*,
                       const void* compare, void*, void* result, void*, Target... target) noexcept {
  const fi_ioc operands = values_at(buffer, count);
  const fi_ioc expected = values_at(compare, count);
  const fi_ioc results = values_at(result, count);
  return atomic_lists(handle, Family::compare, {&operands, 1}, {&expected, 1}, {&results, 1},
                      target...);
}

template <typename... Target>
ssize_t compare_lists(fid_ep* handle, const fi_ioc* operands, void**, std::size_t count,
                      const fi_ioc* expected, void**, std::size_t expected_count, fi_ioc* results,
                      void**, std::size_t result_count, Target... target) noexcept {
  return atomic_lists(handle, Family::compare, {operands, count}, {expected, expected_count},
                      {results, result_count}, target...);
}

ssize_t plain_message(fid_ep* handle, const fi_msg_atomic* message, std::uint64_t flags) noexcept {
  return atomic_message(handle, Family::plain, message, {}, {}, flags);
}

ssize_t fetch_message(fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results, void**,
                      std::size_t result_count, std::uint64_t flags) noexcept {
  return atomic_message(handle, Family::fetch, message, {}, {results, result_count}, flags);
}

ssize_t compare_message(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* expected,
                        void**, std::size_t expected_count, fi_ioc* results, void**,
                        std::size_t result_count, std::uint64_t flags) noexcept {
  return atomic_message(handle, Family::compare, message, {expected, expected_count},
                        {results, result_count}, flags);
}

}  // namespace

int query_atomic(fid_domain*, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept {
  if ((flags & (FI_TAGGED | FI_HMEM)) != 0) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
    return refuse_flags(flags);
  const std::size_t size = value_size(Family{flags}, type, op);
  if (size == 0) return -FI_EOPNOTSUPP;
  if (attributes != nullptr) *attributes = {.count = max_atomic_bytes / size, .size = size};
  return 0;
}

fi_ops_atomic atomic_calls{.size = sizeof(fi_ops_atomic),
                           .write = plain_buffer,
                           .writev = plain_lists,
                           .writemsg = plain_message,
                           .inject = plain_injected,
                           .readwrite = fetch_buffer,
                           .readwritev = fetch_lists,
                           .readwritemsg = fetch_message,
                           .compwrite = compare_buffer,
                           .compwritev = compare_lists,
                           .compwritemsg = compare_message,
                           .writevalid = count_if_valid<Family::plain>,
                           .readwritevalid = count_if_valid<Family::fetch>,
                           .compwritevalid = count_if_valid<Family::compare>};

}  // namespace polyrail::fi
