#include "rail/efa/vendor_errors.h"

namespace polyrail::rail::efa {

// The numbers are those of rdma-core's efa_io_defs.h.
Verdict judge(const ibv_wc& completion) noexcept {
  if (completion.status == IBV_WC_RNR_RETRY_EXC_ERR)
    return {.why = "the peer is not ready", .not_ready = true};
  switch (completion.vendor_err) {
    case 1:
      return {.why = "our queue pair was flushed"};
    case 2:
      return {.why = "the device had an internal error; see the kernel's log"};
    case 3:
      return {.why = "the device does not have this operation; try POLYRAIL_RDMA=off"};
    case 4:
      return {.why = "the device refused our address handle"};
    case 5:
      return {.why = "the device refused our memory's key"};
    case 6:
      return {.why = "a request was too long for the device"};
    case 7:
      return {.why = "the peer's device refused to have its memory read"};
    case 8:
      return {.why = "the peer reset the connection; it may have exited", .no_queue = true};
    case 9:
      return {.loss = Loss::absent,
              .why = "the peer has no such queue pair; it has exited, or closed its endpoint",
              .no_queue = true};
    case 11:
      return {.why = "the peer's receive buffer was too short"};
    case 12:
      return {.why = "the peer's device gave an unexpected answer"};
    case 13:
      return {.why = "the peer stopped answering; its instance may be down"};
    case 14:
      return {.why = "the peer's device does not know ours"};
    case 15:
      return {.why = "the peer never answered"};
    case 18:
      return {.why = "the two devices differ in what they can do; try POLYRAIL_RDMA=off"};
    default:
      return {.why = rdma::library().status_text(completion.status)};
  }
}

}  // namespace polyrail::rail::efa
