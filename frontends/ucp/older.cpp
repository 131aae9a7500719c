// UCP's older calls, which Open MPI and MPICH still make, in terms of today's.
#include <ucp/api/ucp.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>

#include "ep.h"
#include "flush.h"

namespace {

constexpr ucp_request_param_t no_param{};
constexpr unsigned polls_per_yield = 256;

template <typename Callback>
ucp_request_param_t with_callback(Callback callback,
                                  ucp_datatype_t datatype = ucp_dt_make_contig(1),
                                  std::uint32_t attributes = 0, std::uint32_t flags = 0) noexcept {
  ucp_request_param_t param;  // NOLINT(*-member-init): only the fields in the mask are read
  param.op_attr_mask = attributes | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_DATATYPE |
                       UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = flags;
  param.cb.send = reinterpret_cast<ucp_send_nbx_callback_t>(reinterpret_cast<void (*)()>(callback));
  param.datatype = datatype;
  return param;
}

ucp_request_param_t with_request(void* request, ucp_datatype_t datatype) noexcept {
  ucp_request_param_t param;  // NOLINT(*-member-init): only the fields in the mask are read
  param.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_DATATYPE;
  param.request = request;
  param.datatype = datatype;
  return param;
}

ucs_status_t let_go(ucs_status_ptr_t result) noexcept {
  if (!UCS_PTR_IS_PTR(result)) return UCS_PTR_STATUS(result);
  ucp_request_free(result);
  return UCS_INPROGRESS;
}

ucs_status_t wait_for(ucs_status_ptr_t result) noexcept {
  if (!UCS_PTR_IS_PTR(result)) return UCS_PTR_STATUS(result);
  const auto& request = polyrail::ucp::Request::of(result);
  // The caller cannot yield in here, and the peer may be waiting for this core.
  for (unsigned idle = 0; request.outcome() == UCS_INPROGRESS;) {
    if (ucp_worker_progress(request.worker) == 0 && ++idle % polls_per_yield == 0)
      std::this_thread::yield();
  }
  const ucs_status_t status = request.outcome();
  ucp_request_free(result);
  return status;
}

// UCX promises no order without a fence, but its transports keep one. Open MPI's windows rely on
// that when they get the old bytes, put the new ones, and then free a lock with an atomic.
void follow_other_ways(ucp_ep& ep, ucp_ep::Way way) noexcept {
  const polyrail::ucp::Turn turn(ep.worker);
  if (std::exchange(ep.last_way, way) != way && !ep.transfers.empty())
    polyrail::ucp::fence_transfers(ep.worker);
}

// A value of 4 bytes is the front of one of 8.
static_assert(std::endian::native == std::endian::little);

template <typename Value>
ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, Value value, std::uint64_t address,
                   ucp_rkey_h rkey, Value* result) noexcept {
  return wait_for(
      ucp_atomic_fetch_nb(ep, opcode, value, result, sizeof value, address, rkey, nullptr));
}

}  // namespace

int ucp_request_is_completed(void* request) {
  return static_cast<int>(ucp_request_check_status(request) != UCS_INPROGRESS);
}

ucs_status_t ucp_request_test(void* request, ucp_tag_recv_info_t* info) {
  return ucp_tag_recv_request_test(request, info);
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode) {
  const ucp_request_param_t param =
      with_callback(ucp_send_callback_t{}, ucp_dt_make_contig(1), 0,
                    mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0);
  return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep) { return ucp_ep_close_nbx(ep, &no_param); }

void ucp_ep_destroy(ucp_ep_h ep) { wait_for(ucp_disconnect_nb(ep)); }

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned /*flags*/, ucp_send_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb);
  return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned /*flags*/,
                                     ucp_send_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb);
  return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep) { return wait_for(ucp_ep_flush_nbx(ep, &no_param)); }

ucs_status_t ucp_worker_flush(ucp_worker_h worker) {
  return wait_for(ucp_worker_flush_nbx(worker, &no_param));
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, std::uint16_t id, const void* buffer,
                                std::size_t count, ucp_datatype_t datatype, ucp_send_callback_t cb,
                                unsigned flags) {
  const ucp_request_param_t param = with_callback(cb, datatype, 0, flags);
  return ucp_am_send_nbx(ep, id, nullptr, 0, buffer, count, &param);
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void* buffer, std::size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb, datatype);
  return ucp_tag_send_nbx(ep, buffer, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void* buffer, std::size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void* req) {
  const ucp_request_param_t param = with_request(req, datatype);
  ucs_status_ptr_t result = ucp_tag_send_nbx(ep, buffer, count, tag, &param);
  return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void* buffer, std::size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb, datatype, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
  return ucp_tag_send_sync_nbx(ep, buffer, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void* buffer, std::size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb, datatype, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
  return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void* buffer, std::size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                              void* req) {
  ucp_request_param_t param = with_request(req, datatype);
  param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  ucs_status_ptr_t result = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
  return UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void* buffer, std::size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb, datatype, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
  return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void* buffer, std::size_t length,
                            std::uint64_t remote_addr, ucp_rkey_h rkey, ucp_send_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb);
  return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void* buffer, std::size_t length,
                            std::uint64_t remote_addr, ucp_rkey_h rkey, ucp_send_callback_t cb) {
  const ucp_request_param_t param = with_callback(cb);
  return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void* buffer, std::size_t length,
                         std::uint64_t remote_addr, ucp_rkey_h rkey) {
  follow_other_ways(*ep, ucp_ep::Way::put);
  return let_go(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void* buffer, std::size_t length, std::uint64_t remote_addr,
                         ucp_rkey_h rkey) {
  follow_other_ways(*ep, ucp_ep::Way::get);
  return let_go(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void* buffer, std::size_t length, std::uint64_t remote_addr,
                     ucp_rkey_h rkey) {
  return wait_for(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_t ucp_get(ucp_ep_h ep, void* buffer, std::size_t length, std::uint64_t remote_addr,
                     ucp_rkey_h rkey) {
  return wait_for(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, std::uint64_t value,
                             std::size_t op_size, std::uint64_t remote_addr, ucp_rkey_h rkey) {
  constexpr std::array ops{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                           UCP_ATOMIC_OP_XOR};
  const ucp_request_param_t param =
      with_callback(ucp_send_callback_t{}, ucp_dt_make_contig(op_size));
  follow_other_ways(*ep, ucp_ep::Way::atomic);
  const ucs_status_t status =
      let_go(ucp_atomic_op_nbx(ep, opcode < ops.size() ? ops[opcode] : UCP_ATOMIC_OP_LAST, &value,
                               1, remote_addr, rkey, &param));
  return status == UCS_INPROGRESS ? UCS_OK : status;
}

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, std::uint64_t value,
                                     void* result, std::size_t op_size, std::uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb) {
  static_assert(int{UCP_ATOMIC_FETCH_OP_CSWAP} == int{UCP_ATOMIC_OP_CSWAP} &&
                int{UCP_ATOMIC_FETCH_OP_FXOR} == int{UCP_ATOMIC_OP_XOR});
  ucp_request_param_t param =
      with_callback(cb, ucp_dt_make_contig(op_size), UCP_OP_ATTR_FIELD_REPLY_BUFFER);
  param.reply_buffer = result;
  follow_other_ways(*ep, ucp_ep::Way::atomic);
  return ucp_atomic_op_nbx(ep, static_cast<ucp_atomic_op_t>(opcode), &value, 1, remote_addr, rkey,
                           &param);
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, std::uint32_t add, std::uint64_t remote_addr,
                              ucp_rkey_h rkey) {
  return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof add, remote_addr, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, std::uint64_t add, std::uint64_t remote_addr,
                              ucp_rkey_h rkey) {
  return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof add, remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, std::uint32_t add, std::uint64_t remote_addr,
                               ucp_rkey_h rkey, std::uint32_t* result) {
  return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, add, remote_addr, rkey, result);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, std::uint64_t add, std::uint64_t remote_addr,
                               ucp_rkey_h rkey, std::uint64_t* result) {
  return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, add, remote_addr, rkey, result);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, std::uint32_t swap, std::uint64_t remote_addr,
                               ucp_rkey_h rkey, std::uint32_t* result) {
  return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, swap, remote_addr, rkey, result);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, std::uint64_t swap, std::uint64_t remote_addr,
                               ucp_rkey_h rkey, std::uint64_t* result) {
  return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, swap, remote_addr, rkey, result);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, std::uint32_t compare, std::uint32_t swap,
                                std::uint64_t remote_addr, ucp_rkey_h rkey, std::uint32_t* result) {
  *result = swap;
  return fetch(ep, UCP_ATOMIC_FETCH_OP_CSWAP, compare, remote_addr, rkey, result);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, std::uint64_t compare, std::uint64_t swap,
                                std::uint64_t remote_addr, ucp_rkey_h rkey, std::uint64_t* result) {
  *result = swap;
  return fetch(ep, UCP_ATOMIC_FETCH_OP_CSWAP, compare, remote_addr, rkey, result);
}
