// All of libefa.so.1.
#include "models/rdma/efa.h"

namespace efa = polyrail::test::rdma::efa;

int efadv_query_device(ibv_context* ibvctx, efadv_device_attr* attr, uint32_t inlen) {
  return efa::query_device(ibvctx, attr, inlen);
}

int efadv_query_ah(ibv_ah* ibvah, efadv_ah_attr* attr, uint32_t inlen) {
  return efa::query_handle(ibvah, attr, inlen);
}

ibv_qp* efadv_create_qp_ex(ibv_context* ibvctx, ibv_qp_init_attr_ex* attr_ex,
                           efadv_qp_init_attr* efa_attr, uint32_t inlen) {
  return efa::create_pair(ibvctx, attr_ex, efa_attr, inlen);
}

ibv_cq_ex* efadv_create_cq(ibv_context* ibvctx, ibv_cq_init_attr_ex* attr_ex,
                           efadv_cq_init_attr* efa_attr, uint32_t inlen) {
  return efa::create_queue(ibvctx, attr_ex, efa_attr, inlen);
}

efadv_cq* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* ibvcqx) { return efa::extension_of(ibvcqx); }
