// The calls that put, get and apply atomics.
#include <ucp/api/ucp.h>

#include <array>
#include <cstring>
#include <type_traits>
#include <vector>

#include "datatype.h"
#include "ep.h"
#include "gather.h"
#include "memory.h"
#include "newer.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace {

// The library's handle names the peer too, so another endpoint's key would reach the wrong one.
[[gnu::noinline, gnu::cold]] Remote import_for(const ucp_ep& ep, ucp_rkey* key) {
  if (key == nullptr || key->worker != &ep.worker || key->peer != ep.peer)
    throw Error(Status::invalid_argument, "the key was not unpacked for this endpoint's peer");
  return key->imported();
}

[[gnu::always_inline]] inline Remote remote_of(const ucp_ep& ep, ucp_rkey* key) {
  if (key == nullptr || key->importer != &ep.worker || key->peer != ep.peer) [[unlikely]]
    return import_for(ep, key);
  return key->remote;
}

// Several calls may get one request only if nothing in it is particular to one of them.
bool may_share(const ucp_ep& ep, const ucp_request_param_t& param) noexcept {
  return has(param, UCP_OP_ATTR_FLAG_MULTI_SEND) &&
         !has(param, UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_REQUEST) &&
         ep.worker.context.request_size == 0;
}

template <typename Entry>
using Scattered = std::vector<std::pair<Entry, Remote>>;

Scattered<WritePiece> pieces_of_lists(const ucp_ep& ep, const newer::LocalList& local,
                                      std::size_t count, const ucp_request_param_t& param) {
  if (!has(param, newer::has_remote_list))
    throw Error(Status::invalid_argument, "a list of buffers needs a remote list");
  const newer::RemoteList& remote = newer::remote_list_of(param);
  if ((~local.field_mask & newer::LocalList::required) != 0 ||
      (~remote.field_mask & newer::RemoteList::required) != 0)
    throw Error(Status::invalid_argument, "a list lacks its buffers, lengths, addresses or keys");
  if (has(local, newer::LocalList::strided))
    throw Error(Status::unsupported, "polyrail serves no strided lists");
  Scattered<WritePiece> pieces;
  pieces.reserve(count);
  for (std::size_t i = 0; i != count; ++i) {
    const ConstBytes bytes(static_cast<const std::byte*>(local.buffers[i]), local.lengths[i]);
    if (!bytes.empty())
      pieces.push_back({{bytes, remote.addresses[i]}, remote_of(ep, remote.keys[i])});
  }
  return pieces;
}

template <typename Entry>
Scattered<Entry> pieces_of(const ucp_ep& ep, const Described& described, std::uint64_t at,
                           ucp_rkey* key, const ucp_request_param_t& param) {
  if constexpr (std::is_same_v<Entry, WritePiece>) {
    if (described.datatype == newer::list_datatype) {
      return pieces_of_lists(ep, *static_cast<const newer::LocalList*>(described.start),
                             described.count, param);
    }
  }
  if (described.datatype != ucp_dt_make_iov())
    throw Error(Status::unsupported, "a put or a get takes a contiguous buffer or an iov");
  Scattered<Entry> pieces;
  for (const Bytes part : Buffer(described, Buffer::Use::pack).slice<Bytes>(0, SIZE_MAX)) {
    pieces.push_back({{part, at}, remote_of(ep, key)});
    at += part.size();
  }
  return pieces;
}

template <typename Entry>
[[gnu::noinline]] ucs_status_ptr_t transfer_scattered(ucp_ep& ep, const Described& described,
                                                      std::uint64_t at, ucp_rkey* key,
                                                      const ucp_request_param_t& param) {
  const Scattered<Entry> pieces = pieces_of<Entry>(ep, described, at, key, param);
  return start_flow(ep, Kind::transfer, param, [&](ucp::Request& request) {
    auto* const gather = new Gather(request);
    for (const auto& [entry, remote] : pieces) gather->add(entry, remote, described.memory);
    gather->post();
  });
}

// `Entry` tells a put from a get.
template <typename Entry>
[[gnu::always_inline]] inline ucs_status_ptr_t transfer(ucp_ep& ep, const void* buffer,
                                                        std::size_t count, std::uint64_t at,
                                                        ucp_rkey* key,
                                                        const ucp_request_param_t& param) {
  constexpr bool is_put = std::is_same_v<Entry, WritePiece>;
  const Turn turn(ep.worker);
  if (ep.has_broken_off) [[unlikely]]
    Gather::resume(ep);
  void* const result = guarded(is_put ? "ucp_put_nbx" : "ucp_get_nbx", [&]() -> ucs_status_ptr_t {
    if (const ucs_status_t refusal = refusal_of(ep, param); refusal != UCS_OK)
      return pointer_of(refusal);
    const ucp_datatype_t datatype = datatype_of(param);
    if (!is_contiguous(datatype)) [[unlikely]]
      return transfer_scattered<Entry>(ep, {buffer, count, param}, at, key, param);
    const Bytes bytes = contiguous_bytes(buffer, count, datatype);
    if (bytes.empty()) return nullptr;
    const Remote remote = remote_of(ep, key);
    if (may_share(ep, param)) {
      const auto [gather, failure] = Gather::join(ep);
      if (gather == nullptr) return pointer_of(failure);
      gather->add(Entry{bytes, at}, remote, memory_kind_of(param));
      return gather->handle();
    }
    return start_one(
        ep, Kind::transfer, param,
        fenced(ep, memory_kind_of(param), [&ep, bytes, remote, at](const TransferOptions& options) {
          Endpoint& endpoint = ep.worker.endpoint;
          return is_put ? endpoint.write(bytes, remote, at, options)
                        : endpoint.read(bytes, remote, at, options);
        }));
  });
  if (UCS_PTR_IS_ERR(result) && UCS_PTR_STATUS(result) != UCS_ERR_NO_RESOURCE &&
      may_share(ep, param)) [[unlikely]]
    Gather::break_off(ep);
  return result;
}

AtomicOp op_of(ucp_atomic_op_t opcode) {
  constexpr std::array ops{AtomicOp::add,     AtomicOp::swap,   AtomicOp::compare_swap,
                           AtomicOp::bit_and, AtomicOp::bit_or, AtomicOp::bit_xor};
  static_assert(ops.size() == UCP_ATOMIC_OP_LAST && ops[UCP_ATOMIC_OP_AND] == AtomicOp::bit_and);
  if (opcode >= ops.size()) throw Error(Status::invalid_argument, "the operation is unknown");
  return ops[opcode];
}

}  // namespace

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void* buffer, std::size_t count,
                             std::uint64_t remote_addr, ucp_rkey_h rkey,
                             const ucp_request_param_t* param) {
  return transfer<WritePiece>(*ep, buffer, count, remote_addr, rkey, *param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void* buffer, std::size_t count,
                             std::uint64_t remote_addr, ucp_rkey_h rkey,
                             const ucp_request_param_t* param) {
  return transfer<ReadPiece>(*ep, buffer, count, remote_addr, rkey, *param);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void* buffer,
                                   std::size_t count, std::uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t* param) {
  const Turn turn(ep->worker);
  return guarded(__func__, [&] {
    if (const ucs_status_t refusal = refusal_of(*ep, *param); refusal != UCS_OK)
      return pointer_of(refusal);
    const ucp_datatype_t datatype = datatype_of(*param);
    if (count != 1 || (datatype != ucp_dt_make_contig(4) && datatype != ucp_dt_make_contig(8)))
      throw Error(Status::invalid_argument, "an atomic takes one value of 4 or 8 bytes");
    const std::size_t width = datatype >> UCP_DATATYPE_SHIFT;
    const AtomicOp op = op_of(opcode);
    const bool replies = has(*param, UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    if (!replies && (op == AtomicOp::swap || op == AtomicOp::compare_swap))
      throw Error(Status::invalid_argument, "a swap needs a reply buffer");
    const Bytes reply =
        replies ? Bytes(static_cast<std::byte*>(param->reply_buffer), width) : Bytes{};

    // A compare-and-swap finds its new value in the reply buffer, and the expected one in `buffer`.
    std::array<std::byte, 8> given{};
    std::array<std::byte, 8> desired{};
    std::memcpy(given.data(), buffer, width);
    if (op == AtomicOp::compare_swap) std::memcpy(desired.data(), reply.data(), width);
    return start_one(*ep, Kind::transfer, *param,
                     fenced(*ep, memory_kind_of(*param),
                            [=, remote = remote_of(*ep, rkey)](const TransferOptions& options) {
                              const bool compares = op == AtomicOp::compare_swap;
                              return ep->worker.endpoint.atomic(
                                  remote, remote_addr,
                                  {.op = op,
                                   .type = width == 4 ? AtomicType::uint32 : AtomicType::uint64,
                                   .operands = {compares ? desired.data() : given.data(), width},
                                   .expected = {given.data(), compares ? width : 0},
                                   .previous = reply},
                                  options);
                            }));
  });
}
