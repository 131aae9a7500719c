// A UCP worker is one endpoint of the library, and all that waits for its completions.
#pragma once

#include <polyrail/endpoint.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "backlog.h"
#include "context.h"
#include "dispatcher.h"
#include "lock.h"
#include "memory.h"
#include "peers.h"
#include "request.h"

namespace polyrail::ucp {

class ActiveMessages;
class Gather;
class Wakeup;
struct Flows;
struct Unposted;

inline const void* this_thread() noexcept { return __builtin_thread_pointer(); }

}  // namespace polyrail::ucp

struct ucp_worker : polyrail::Immovable {
  ucp_worker(ucp_context& parent, const ucp_worker_params_t& params);
  ~ucp_worker();

  // Returns how many tasks it has told.
  [[gnu::always_inline]] unsigned progress() noexcept {
    if (!gathers.empty()) [[unlikely]]
      post_gathers();
    const unsigned count = dispatcher.poll();
    return has_chores() ? count + do_chores() : count;
  }
  void post_gathers() noexcept;
  // Cancels a task's operation, or keeps it from being posted. The task ends in a later call.
  polyrail::Status withdraw(polyrail::ucp::Task& task,
                            const polyrail::CancelOptions& options) noexcept;

  // Returns whether progress has work for which the library would wake no sleeping thread.
  [[nodiscard]] bool has_own_work() const noexcept {
    return dispatcher.has_deferred() || !gathers.empty() || (must_sweep_ && !blocked.empty());
  }

  // These are for Turn.
  void enter() noexcept;
  void leave() noexcept;

  const ucs_thread_mode_t thread_mode;
  std::atomic<const void*> holder{nullptr};  // Only the thread that it names acts on it.
  ucp_context& context;
  polyrail::Endpoint endpoint;
  polyrail::ucp::RequestPool requests;
  polyrail::ucp::Peers peers;
  polyrail::ucp::Dispatcher dispatcher;
  polyrail::List<polyrail::ucp::Backlog, polyrail::ucp::Blocked> blocked;
  polyrail::ucp::Backlog receives;  // and whatever else belongs to no UCP endpoint
  polyrail::List<polyrail::ucp::Gather, polyrail::ucp::Unposted> gathers;
  polyrail::List<polyrail::ucp::Flow, polyrail::ucp::Flows> flows;
  polyrail::ucp::Keys keys;
  bool has_probed = false;   // the next receive is likely to find its message
  std::uint64_t fences = 0;  // how many the caller has asked for
  std::uint64_t serial = 0;  // tells apart internal tags, and the data that handlers keep
  const std::unique_ptr<polyrail::ucp::ActiveMessages> active_messages;
  const std::unique_ptr<polyrail::ucp::Wakeup> wakeup;  // null without UCP_FEATURE_WAKEUP
  const std::string name;

 private:
  [[nodiscard]] bool has_chores() const noexcept {
    return dispatcher.has_deferred() || !blocked.empty() || peers.has_chores() ||
           keys.has_retired();
  }
  unsigned do_chores() noexcept;

  polyrail::frontends::Lock lock_{true};
  bool must_sweep_ = false;  // a withdrawn task may be waiting in a backlog
};

namespace polyrail::ucp {

// Holds a worker for one call. Callbacks run under it, and may make further calls.
class Turn : Immovable {
 public:
  [[gnu::always_inline]] explicit Turn(ucp_worker& worker) noexcept {
    if (worker.thread_mode != UCS_THREAD_MODE_MULTI ||
        worker.holder.load(std::memory_order_relaxed) == this_thread())
      return;
    entered_ = &worker;
    worker.enter();
  }
  [[gnu::always_inline]] ~Turn() {
    if (entered_ != nullptr) entered_->leave();
  }

 private:
  ucp_worker* entered_ = nullptr;
};

inline ucp_worker& worker_of(ucp_worker* worker) noexcept { return *worker; }
ucp_worker& worker_of(auto* owned) noexcept { return owned->worker; }

template <auto Call, typename Handle, typename... Rest>
[[gnu::noinline, gnu::flatten]] auto call_with_turn(Handle handle, Rest... rest) noexcept {
  const Turn turn(worker_of(handle));
  return Call(handle, rest...);
}

// Makes a frequent call under a Turn. A worker that threads do not share pays with one test.
template <auto Call, typename Handle, typename... Rest>
[[gnu::always_inline]] inline auto in_turn(Handle handle, Rest... rest) noexcept {
  if (worker_of(handle).thread_mode == UCS_THREAD_MODE_MULTI) [[unlikely]]
    return call_with_turn<Call>(handle, rest...);
  return Call(handle, rest...);
}

}  // namespace polyrail::ucp
