#include "late_cancel.h"

#include <atomic>
#include <thread>

#include "mpich.h"

namespace polyrail::ucp {
namespace {

// One reference is the caller's, and one is for the completion. MPICH adds a third when it cancels
// for its own reasons, and then looks at the outcome.
constexpr int references_of_a_pending_receive = 2;

}  // namespace

LateCancel::LateCancel(const Request& request) noexcept : worker_(request.worker) {
  if (!request.is_any_source || request.outcome() != UCS_INPROGRESS) return;
  if (request.callback == nullptr || request.user_data == nullptr) return;
  thread_local void (*last_callback)() = nullptr;
  thread_local bool is_mpich = false;
  if (request.callback != last_callback)
    is_mpich = is_in_mpich_5_0(reinterpret_cast<void*>(request.callback), "/libmpi");
  last_callback = request.callback;
  if (!is_mpich) return;
  // Each of MPICH's objects starts with its handle and this count.
  int* const references = static_cast<int*>(request.user_data) + 1;
  if (std::atomic_ref{*references} == references_of_a_pending_receive) references_ = references;
}

// MPICH holds the lock under which the count changes.
LateCancel::~LateCancel() {
  if (references_ == nullptr) return;
  const std::atomic_ref references{*references_};
  if (references != references_of_a_pending_receive) return;
  // The completion of one of a pair drops the caller's reference too, and the cancel does so again.
  const int held = ++references;
  while (references == held) {
    if (ucp_worker_progress(worker_) == 0) std::this_thread::yield();
  }
  const bool was_paired = references == held - 2;
  if (!was_paired) --references;
}

}  // namespace polyrail::ucp
