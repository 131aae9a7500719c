// The tables of an endpoint's data transfer calls, each in a file of its own.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <cstdint>

#include "errors.h"

namespace polyrail::fi {

extern fi_ops_msg message_calls;
extern fi_ops_tagged tagged_calls;
extern fi_ops_rma rma_calls;
extern fi_ops_atomic atomic_calls;

int query_atomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept;

inline ssize_t refuse_null_message() noexcept { return refuse(FI_EINVAL, "the message is null"); }

}  // namespace polyrail::fi
