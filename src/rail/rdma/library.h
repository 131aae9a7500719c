// libibverbs and libefa, loaded at run time, and owners for the objects that they make.
#pragma once

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "os/standard_descriptors.h"

namespace polyrail::rail::rdma {

// CALL(our name, the library's symbol)
#define POLYRAIL_VERBS_CALLS(CALL)                \
  CALL(get_device_list, ibv_get_device_list)      \
  CALL(free_device_list, ibv_free_device_list)    \
  CALL(get_device_name, ibv_get_device_name)      \
  CALL(open_device, ibv_open_device)              \
  CALL(close_device, ibv_close_device)            \
  CALL(query_device, ibv_query_device)            \
  CALL(query_port, ibv_query_port)                \
  CALL(query_gid, ibv_query_gid)                  \
  CALL(get_async_event, ibv_get_async_event)      \
  CALL(ack_async_event, ibv_ack_async_event)      \
  CALL(alloc_pd, ibv_alloc_pd)                    \
  CALL(dealloc_pd, ibv_dealloc_pd)                \
  CALL(reg_mr, ibv_reg_mr)                        \
  CALL(dereg_mr, ibv_dereg_mr)                    \
  CALL(create_channel, ibv_create_comp_channel)   \
  CALL(destroy_channel, ibv_destroy_comp_channel) \
  CALL(create_cq, ibv_create_cq)                  \
  CALL(destroy_cq, ibv_destroy_cq)                \
  CALL(get_cq_event, ibv_get_cq_event)            \
  CALL(ack_cq_events, ibv_ack_cq_events)          \
  CALL(create_srq, ibv_create_srq)                \
  CALL(destroy_srq, ibv_destroy_srq)              \
  CALL(create_qp, ibv_create_qp)                  \
  CALL(modify_qp, ibv_modify_qp)                  \
  CALL(destroy_qp, ibv_destroy_qp)                \
  CALL(create_ah, ibv_create_ah)                  \
  CALL(destroy_ah, ibv_destroy_ah)                \
  CALL(status_text, ibv_wc_status_str)

// These calls are null where rdma-core is older.
#define POLYRAIL_NEWER_VERBS_CALLS(CALL)     \
  CALL(query_gid_ex, _ibv_query_gid_ex)      \
  CALL(reg_mr_iova2, ibv_reg_mr_iova2)       \
  CALL(reg_dmabuf_mr, ibv_reg_dmabuf_mr)     \
  CALL(fork_status, ibv_is_fork_initialized) \
  CALL(extended_qp, ibv_qp_to_qp_ex)

#define POLYRAIL_EFA_CALLS(CALL)             \
  CALL(efa_query_device, efadv_query_device) \
  CALL(efa_create_qp, efadv_create_qp_ex)    \
  CALL(efa_query_ah, efadv_query_ah)

struct Library {
  // NOLINTNEXTLINE(*-macro-parentheses): they are names
#define POLYRAIL_VERBS_MEMBER(name, symbol) decltype(&::symbol) name = nullptr;
  POLYRAIL_VERBS_CALLS(POLYRAIL_VERBS_MEMBER)
  POLYRAIL_NEWER_VERBS_CALLS(POLYRAIL_VERBS_MEMBER)
  POLYRAIL_EFA_CALLS(POLYRAIL_VERBS_MEMBER)
#undef POLYRAIL_VERBS_MEMBER

  // Each is empty if that library can be used.
  std::string why_no_verbs;
  std::string why_no_efa;
};

// Loads them on first use, for good.
const Library& library();

// Makes a call in which the library may open a descriptor.
template <typename Function, typename... Arguments>
auto call_opening(Function function, Arguments... arguments) {
  os::reserve_standard_descriptors();
  return function(arguments...);
}

struct Destroy {
  void operator()(ibv_context* context) const noexcept { library().close_device(context); }
  void operator()(ibv_pd* domain) const noexcept { library().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const noexcept { library().dereg_mr(region); }
  void operator()(ibv_dm* memory) const noexcept { ibv_free_dm(memory); }
  void operator()(ibv_comp_channel* channel) const noexcept { library().destroy_channel(channel); }
  void operator()(ibv_cq* queue) const noexcept { library().destroy_cq(queue); }
  void operator()(ibv_srq* queue) const noexcept { library().destroy_srq(queue); }
  void operator()(ibv_qp* pair) const noexcept { library().destroy_qp(pair); }
  void operator()(ibv_ah* handle) const noexcept { library().destroy_ah(handle); }
};

template <typename Object>
using Owner = std::unique_ptr<Object, Destroy>;

// Moves a queue pair to a state, and sets those of the attributes that `fields` names. Gives 0 or
// an error's number.
inline int change_state(ibv_qp* pair, ibv_qp_state state, ibv_qp_attr attributes = {},
                        int fields = 0) noexcept {
  attributes.qp_state = state;
  return library().modify_qp(pair, &attributes, IBV_QP_STATE | fields);
}

// "what: reason", with the remedy where the reason is likely to be a limit.
std::string describe_failure(std::string_view what, int error);
// Throws Error: peer_unreachable if there is no way to a port, and else out_of_resources.
[[noreturn]] void throw_failure(std::string_view what, int error);

// Throws for errno if there is none.
template <typename Object>
Owner<Object> own(Object* object, std::string_view what) {
  if (object == nullptr) throw_failure(what, errno);
  return Owner<Object>(object);
}

// Checks the result of a call that gives 0 or an error's number.
inline void must(int result, std::string_view what) {
  if (result != 0) throw_failure(what, result > 0 ? result : errno);
}

}  // namespace polyrail::rail::rdma
