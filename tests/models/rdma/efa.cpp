#include "models/rdma/efa.h"

#include <algorithm>
#include <cstring>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::efa {
namespace {

using model::CompletionQueue;
using model::enter;
using model::require;
using model::state;

// Of later releases than the header, which has their fields as `reserved`.
constexpr std::uint32_t can_write = 0x8;
constexpr std::uint32_t can_write_unsolicited = 0x10;
constexpr std::uint8_t pair_writes_unsolicited = 0x1;
constexpr std::uint8_t pair_writes_inline = 0x2;
constexpr std::uint64_t with_is_unsolicited = 0x2;

const EfaSpec& spec_of(const ibv_context* context) {
  const model::Device& device = *state().contexts.of(context).device;
  require(device.efa(), EOPNOTSUPP);
  return device.spec.efa;
}

int read_source(efadv_cq* cq, ibv_gid* gid) {
  return -enter("efadv_wc_read_sgid", [&] {
    const auto& current = static_cast<CompletionQueue::Extension*>(cq)->queue->current;
    model::insist(current.has_value(), "a source GID was read outside a poll");
    if (current->seen.slid != model::unknown_sender) return ENOENT;
    std::ranges::copy(current->source, gid->raw);
    return 0;
  });
}

bool is_unsolicited(efadv_cq* cq) {
  const std::lock_guard lock(state().mutex);
  const auto& current = static_cast<CompletionQueue::Extension*>(cq)->queue->current;
  return current && current->of_receive && current->slots == 0;
}

}  // namespace

int query_device(ibv_context* context, efadv_device_attr* result, std::uint32_t size) {
  return enter("efadv_query_device", [&] {
    const EfaSpec& spec = spec_of(context);
    require(size > offsetof(efadv_device_attr, reserved));
    efadv_device_attr is{};
    is.max_sq_wr = spec.send_depth;
    is.max_rq_wr = spec.receive_depth;
    is.max_sq_sge = 2;
    is.max_rq_sge = 3;
    is.inline_buf_size = 32;
    std::memcpy(is.reserved, &spec.wide_inline, sizeof spec.wide_inline);
    is.max_rdma_size = spec.read || spec.write ? spec.max_rdma : 0;
    if (spec.read) is.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
    if (spec.rnr_retry) is.device_caps |= EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
    if (spec.source_gid) is.device_caps |= EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID;
    if (spec.write) is.device_caps |= can_write;
    if (spec.unsolicited_writes) is.device_caps |= can_write_unsolicited;
    std::memset(result, 0, size);
    std::memcpy(result, &is, std::min<std::size_t>(size, sizeof is));
    return 0;
  });
}

int query_handle(ibv_ah* ah, efadv_ah_attr* result, std::uint32_t size) {
  return enter("efadv_query_ah", [&] {
    const model::AddressHandle& handle = state().handles.of(ah);
    spec_of(ah->context);
    require(size > offsetof(efadv_ah_attr, ahn));
    std::memset(result, 0, size);
    result->ahn = state().domains.of(ah->pd).peers.at(handle.route.target).number;
    return 0;
  });
}

ibv_qp* create_pair(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                    const efadv_qp_init_attr* extra, std::uint32_t size) {
  return enter("ibv_create_qp", [&] {
    const EfaSpec& spec = spec_of(context);
    require(wanted->qp_type == IBV_QPT_DRIVER && size >= sizeof *extra);
    require(extra->comp_mask == 0 && extra->reserved[3] == 0);
    require(extra->driver_qp_type == EFADV_QP_DRIVER_TYPE_SRD, EOPNOTSUPP);
    const std::uint8_t flags = extra->reserved[0];
    require(model::only(flags, (spec.unsolicited_writes ? pair_writes_unsolicited : 0) |
                                   (spec.write ? pair_writes_inline : 0)),
            EOPNOTSUPP);
    model::QueuePair& pair = model::make_pair(*wanted);
    pair.unsolicited_writes = (flags & pair_writes_unsolicited) != 0;
    pair.inline_writes = (flags & pair_writes_inline) != 0;
    return &pair.qp_base;
  });
}

ibv_cq_ex* create_queue(ibv_context* context, const ibv_cq_init_attr_ex* wanted,
                        const efadv_cq_init_attr* extra, std::uint32_t size) {
  return enter("ibv_create_cq", [&]() -> ibv_cq_ex* {
    const EfaSpec& spec = spec_of(context);
    require(size >= sizeof *extra && extra->comp_mask == 0);
    require(model::only(extra->wc_flags, (spec.source_gid ? EFADV_WC_EX_WITH_SGID : 0) |
                                             (spec.unsolicited_writes ? with_is_unsolicited : 0)),
            EOPNOTSUPP);
    CompletionQueue& queue = model::make_queue(context, *wanted);
    CompletionQueue::Extension& readers = queue.extension;
    if ((extra->wc_flags & EFADV_WC_EX_WITH_SGID) != 0) readers.wc_read_sgid = read_source;
    if ((extra->wc_flags & with_is_unsolicited) != 0) readers.is_unsolicited = is_unsolicited;
    return &queue;
  });
}

efadv_cq* extension_of(ibv_cq_ex* cq) { return &static_cast<CompletionQueue*>(cq)->extension; }

}  // namespace polyrail::test::rdma::efa
