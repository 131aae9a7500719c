// Hands an endpoint's completions to their tasks, and ends the tasks that the library never took.
#pragma once

#include <polyrail/endpoint.h>

#include <array>

#include "task.h"

namespace polyrail::ucp {

class Dispatcher {
 public:
  // `events` is told whenever the endpoint has news of its peers.
  Dispatcher(Endpoint& endpoint, Task& events, bool is_job) noexcept
      : endpoint_(endpoint), events_(events), is_job_(is_job) {}

  // Polls once, and returns how many tasks it has told. A call from within a callback first
  // finishes the batch that is under way, so that the order is kept.
  [[gnu::always_inline]] unsigned poll() noexcept {
    if (next_ == end_) [[likely]] {
      const Batch batch = endpoint_.poll(batch_);
      if (batch.empty()) return 0;
      next_ = batch.begin();
      end_ = batch.end();
    }
    unsigned count = 0;
    for (; next_ != end_; ++count) dispatch(*next_++);
    return count;
  }

  // Tells one task at once, if the library has its completion ready.
  void take(const Task& task) noexcept;

  // Ends a task with `verdict` in a later call of run_deferred().
  void defer(Task& task, Status verdict) noexcept;
  unsigned run_deferred() noexcept;
  [[nodiscard]] bool has_deferred() const noexcept { return !deferred_.empty(); }
  [[nodiscard]] bool is_idle() const noexcept { return deferred_.empty() && next_ == end_; }

  // Closes the endpoint. Whatever that cancels, or is posted later, ends with `cause`.
  void give_up(Status cause) noexcept;
  [[nodiscard]] Status given_up() const noexcept { return given_up_; }

  Task nobody{[](Task&, const Completion&) noexcept {}};

 private:
  [[gnu::always_inline]] void dispatch(const Completion& completion) noexcept {
    auto* const task = static_cast<Task*>(completion.context);
    if (completion.status != Status::ok || task == nullptr) [[unlikely]]
      return dispatch_unusual(completion);
    task->on_end(*task, completion);
  }
  void dispatch_unusual(Completion completion) noexcept;

  Endpoint& endpoint_;
  const Completion* next_ = nullptr;
  const Completion* end_ = nullptr;
  List<Task, Deferred> deferred_;
  Task& events_;
  const bool is_job_;
  Status given_up_ = Status::ok;
  std::array<Completion, 32> batch_;
};

}  // namespace polyrail::ucp
