#include "dispatcher.h"

#include <chrono>

#include "errors.h"
#include "job.h"

namespace polyrail::ucp {
namespace {

// A callback that posts again, and fails again, must not keep one call going for ever.
constexpr unsigned most_deferred_at_once = 256;

// The library logs the failures of peers itself, and a cancelled or truncated request is no fault.
bool is_unexplained(Status status) noexcept {
  const ucs_status_t theirs = ucs_status_of(status);
  return theirs == UCS_ERR_INVALID_ADDR || theirs == UCS_ERR_INVALID_PARAM ||
         theirs == UCS_ERR_UNSUPPORTED || theirs == UCS_ERR_EXCEEDS_LIMIT;
}

}  // namespace

void Dispatcher::take(const Task& task) noexcept {
  const Completion completion =
      endpoint_.wait(Posting{.id = task.id, .status = Status::ok}, std::chrono::seconds(0));
  if (completion.context != nullptr) dispatch(completion);
}

[[gnu::noinline]] void Dispatcher::defer(Task& task, Status verdict) noexcept {
  task.verdict = verdict;
  deferred_.include(task);
}

unsigned Dispatcher::run_deferred() noexcept {
  unsigned count = 0;
  for (; count < most_deferred_at_once && !deferred_.empty(); ++count) {
    Task* const task = deferred_.pop();
    dispatch({.status = task->verdict, .context = task});
  }
  return count;
}

void Dispatcher::give_up(Status cause) noexcept {
  if (given_up_ != Status::ok) return;
  given_up_ = cause;
  endpoint_.close(std::chrono::seconds(0));
}

[[gnu::noinline]] void Dispatcher::dispatch_unusual(Completion completion) noexcept {
  if (completion.operation == Operation::event) return events_.on_end(events_, completion);
  auto* const task = static_cast<Task*>(completion.context);
  if (task == nullptr) return;
  Status& status = completion.status;
  if (is_job_ && status == Status::peer_dead) frontends::let_launcher_see_death();
  if (given_up_ != Status::ok && (status == Status::cancelled || status == Status::closed))
    status = given_up_;
  if (is_unexplained(status)) complain(UCS_OK, "a UCP request has failed", to_string(status));
  task->on_end(*task, completion);
}

}  // namespace polyrail::ucp
