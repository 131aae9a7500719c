// Shares one endpoint's completions among threads and event loops. It knows nothing of Python, so
// no thread ever wants the interpreter's lock while it holds ours or the library's.
//
// The library lets any thread take completions, but notifications must keep their order, and a
// flush must follow its writes. So one thread at a time leads: it alone waits for completions, and
// hands them to the others. While an event loop waits, a helper thread waits in its stead, which
// also keeps long copies off the loop.
#pragma once

#include <polyrail/endpoint.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "descriptor.h"

namespace polyrail::python {

// An outcome is an operation's `context`. It must live until take_finished() has given it back.
struct Outcome {
  // Acquires `completion`, which is not written again.
  [[nodiscard]] bool done() const noexcept { return finished.load(std::memory_order_acquire); }

  std::atomic<bool> finished{false};
  Completion completion;
  Outcome* next = nullptr;
};

struct Notification {
  Peer peer{};
  std::uint64_t value = 0;
  std::size_t bytes = 0;
};

// Wakes an event loop, and tells it which of its waits have ended.
class Bell {
 public:
  Bell();
  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  void ring(std::uint64_t token);
  std::vector<std::uint64_t> take();

 private:
  Descriptor descriptor_;
  std::mutex mutex_;
  std::vector<std::uint64_t> tokens_;
};

class Dispatcher {
 public:
  using Duration = std::chrono::nanoseconds;
  // A subject is what can be waited for: an Outcome, or one of the two queues.
  using Subject = const void*;

  using Lock = std::unique_lock<std::mutex>;

  explicit Dispatcher(const Context& context);
  // Requires is_over().
  ~Dispatcher();

  [[nodiscard]] Subject notifications() const noexcept { return &notifications_; }
  [[nodiscard]] Subject events() const noexcept { return &events_; }

  // Takes what is ready, unless another thread is doing so.
  void poll();
  // Gives true if the subject is ready, or never will be.
  bool wait(Subject subject, Duration timeout);
  // Rings the bell once the subject is ready. If it is ready now, gives false instead.
  bool watch(Subject subject, std::shared_ptr<Bell> bell, std::uint64_t token);
  void unwatch(Subject subject, std::uint64_t token);

  // While the lock is held, no completion is taken, and all that were are in take_finished().
  [[nodiscard]] Lock pause();

  // Gives the outcomes that are done, latest first, as a list through `next`.
  Outcome* take_finished() noexcept;
  // Gives the number of items that can be taken from one of the two queues now.
  [[nodiscard]] std::size_t queued(Subject subject);
  std::optional<Notification> take_notification();
  std::optional<Event> take_event();
  // Rings every watch, although its subject may not be ready.
  void ring_all();

  // Gives up on whatever Endpoint::drain() has not delivered. Later calls give the same report.
  CloseReport close();
  // Whether the endpoint has closed, so that the queues get no more.
  [[nodiscard]] bool is_closed();
  // Whether the endpoint has closed, with no completion still to come.
  [[nodiscard]] bool is_over() const noexcept { return over_; }

  Endpoint endpoint;

 private:
  struct Watch {
    std::shared_ptr<Bell> bell;
    std::uint64_t token;
  };

  template <typename Ready>
  bool wait_until(Lock& lock, Ready ready, Duration timeout);
  void lead(Lock& lock, Duration timeout);
  void deliver(const Batch& batch);
  void deliver(const Completion& completion);
  void fetch_events();
  void hold_notifications(bool held);
  void finish(Outcome& outcome, const Completion& completion);
  void ring(Subject subject);
  void ring_watches();
  [[nodiscard]] bool is_ready(Subject subject) const noexcept;
  void help();

  std::atomic<Outcome*> finished_{nullptr};
  std::atomic<bool> over_{false};
  std::array<Completion, 64> batch_;  // for the leader, or with none for the mutex's holder
  std::once_flag closing_;

  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::condition_variable help_wanted_;
  bool leading_ = false;
  unsigned pausers_ = 0;  // while any wait, no other thread begins to lead
  bool holding_ = false;
  std::deque<Notification> notifications_;
  // The library keeps the events. These are the rest of those that it last gave, latest first.
  std::vector<Event> events_;
  bool events_announced_ = false;  // the library has more
  std::unordered_multimap<Subject, Watch> watches_;
  std::optional<CloseReport> report_;
  std::thread helper_;
};

}  // namespace polyrail::python
