#include "wakeup.h"

#include <sys/epoll.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "errors.h"
#include "fields.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

bool join_callers_set(int descriptor, const ucp_worker_params_t& params) noexcept {
  const bool by_edge =
      has(params, UCP_WORKER_PARAM_FIELD_EVENTS) && (params.events & UCP_WAKEUP_EDGE) != 0;
  epoll_event event{
      .events = EPOLLIN | (by_edge ? EPOLLET : 0U),
      .data = {.ptr = has(params, UCP_WORKER_PARAM_FIELD_USER_DATA) ? params.user_data : nullptr}};
  return epoll_ctl(params.event_fd, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

ucs_status_t lacks_wakeup(std::string_view call) noexcept {
  return complain(UCS_ERR_INVALID_PARAM, call, "the context was made without UCP_FEATURE_WAKEUP");
}

}  // namespace

Wakeup::Wakeup(Endpoint& endpoint, const ucp_worker_params_t& params) : endpoint_(endpoint) {
  if (!poller_.add(endpoint.descriptor(), EPOLLIN, nullptr) ||
      !poller_.add(bell_.descriptor(), EPOLLIN, nullptr) ||
      (has(params, UCP_WORKER_PARAM_FIELD_EVENT_FD) && !join_callers_set(descriptor(), params))) {
    throw Error(Status::invalid_argument,
                "cannot watch the worker's descriptor: " + std::system_category().message(errno));
  }
}

ucs_status_t Wakeup::arm() noexcept {
  if (signalled_.exchange(false)) {
    bell_.clear();
    return UCS_ERR_BUSY;
  }
  const Status status = endpoint_.arm();
  armed_ = status == Status::ok;
  return status == Status::busy ? UCS_ERR_BUSY : ucs_status_of(status);
}

}  // namespace polyrail::ucp

using namespace polyrail;
using namespace polyrail::ucp;

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int* fd) {
  if (worker->wakeup == nullptr) return lacks_wakeup(__func__);
  *fd = worker->wakeup->descriptor();
  return UCS_OK;
}

// A backlog or a close waits for the completion of something that was posted, which wakes us.
ucs_status_t ucp_worker_arm(ucp_worker_h worker) {
  if (worker->wakeup == nullptr) return lacks_wakeup(__func__);
  const Turn turn(*worker);
  worker->post_gathers();
  return worker->dispatcher.is_idle() && !worker->has_own_work() ? worker->wakeup->arm()
                                                                 : UCS_ERR_BUSY;
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker) {
  const ucs_status_t status = ucp_worker_arm(worker);
  if (status != UCS_OK) return status == UCS_ERR_BUSY ? UCS_OK : status;
  pollfd readable{.fd = worker->wakeup->descriptor(), .events = POLLIN, .revents = 0};
  os::sleep_until({&readable, 1}, Time::max());
  return UCS_OK;
}

// This is a hint for processors that can sleep on an address, and may return at any time.
void ucp_worker_wait_mem(ucp_worker_h /*worker*/, void* /*address*/) {}

ucs_status_t ucp_worker_signal(ucp_worker_h worker) {
  if (worker->wakeup == nullptr) return lacks_wakeup(__func__);
  worker->wakeup->signal();
  return UCS_OK;
}
