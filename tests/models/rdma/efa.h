// The functions of libefa. They need the model's state, so they live beside it, and libefa.so.1
// only gives them their names.
#pragma once

#include <infiniband/efadv.h>

#include <cstdint>

#pragma GCC visibility push(default)
namespace polyrail::test::rdma::efa {

int query_device(ibv_context* context, efadv_device_attr* result, std::uint32_t size);
int query_handle(ibv_ah* ah, efadv_ah_attr* result, std::uint32_t size);
ibv_qp* create_pair(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                    const efadv_qp_init_attr* extra, std::uint32_t size);
ibv_cq_ex* create_queue(ibv_context* context, const ibv_cq_init_attr_ex* wanted,
                        const efadv_cq_init_attr* extra, std::uint32_t size);
efadv_cq* extension_of(ibv_cq_ex* cq);

}  // namespace polyrail::test::rdma::efa
#pragma GCC visibility pop
