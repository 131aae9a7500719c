#include "dispatcher.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <system_error>

#include "os/signals.h"

namespace polyrail::python {
namespace {

using namespace std::chrono_literals;

// With so many queued, their senders are held back until half have been taken.
constexpr std::size_t many_notifications = std::size_t{1} << 16U;
// This limit keeps a flood of notifications from holding a call that promises not to wait.
constexpr int most_batches_in_a_poll = 1024;
// No message has this tag, but by a chance of one in 2^64.
constexpr Tag waking_tag = 0x9c3e'71d5'0b8a'46f3;

// Signals are for the application's threads.
template <typename Body>
std::thread start_thread(const char* name, Body body) {
  const os::SignalsBlocked blocked;
  try {
    return std::thread([name, body] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    throw Error(Status::out_of_resources, std::string("cannot start a thread: ") + error.what());
  }
}

}  // namespace

Bell::Bell()
    : descriptor_(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
  if (!descriptor_) throw Error(Status::out_of_resources, "cannot make an eventfd");
}

void Bell::ring(std::uint64_t token) {
  const std::lock_guard lock(mutex_);
  tokens_.push_back(token);
  if (tokens_.size() == 1) eventfd_write(descriptor_.get(), 1);
}

std::vector<std::uint64_t> Bell::take() {
  const std::lock_guard lock(mutex_);
  eventfd_t rings = 0;
  eventfd_read(descriptor_.get(), &rings);
  return std::exchange(tokens_, {});
}

Dispatcher::Dispatcher(const Context& context)
    : endpoint(context,
               {.shared = true, .announce_events = true, .relayed = true, .quiet_only = true}) {}

Dispatcher::~Dispatcher() {
  if (helper_.joinable()) helper_.join();
}

// A poll does not wait, so it keeps the mutex and need not lead.
void Dispatcher::poll() {
  const Lock lock(mutex_);
  if (leading_ || pausers_ != 0) return;
  for (int i = 0; i < most_batches_in_a_poll; ++i) {
    const Batch batch = endpoint.poll(batch_);
    deliver(batch);
    if (batch.size() != batch_.size()) break;
  }
}

bool Dispatcher::wait(Subject subject, Duration timeout) {
  Lock lock(mutex_);
  return wait_until(lock, [&] { return is_ready(subject); }, timeout);
}

template <typename Ready>
bool Dispatcher::wait_until(Lock& lock, Ready ready, Duration timeout) {
  using Steady = std::chrono::steady_clock;
  const Steady::time_point deadline = Steady::now() + timeout;
  // The clock is read again only after a turn that has not ended the wait.
  for (bool first = true; !ready(); first = false) {
    const Duration left = first ? timeout : deadline - Steady::now();
    if (left < Duration::zero()) return false;
    if (leading_ || pausers_ != 0) {
      changed_.wait_until(lock, deadline);
    } else {
      lead(lock, left);
    }
  }
  return true;
}

Dispatcher::Lock Dispatcher::pause() {
  Lock lock(mutex_);
  if (!leading_) return lock;
  // Only a completion ends the leader's wait.
  const Request waker = endpoint.receive(any_peer, waking_tag, {}, {.memory = MemoryKind::host});
  if (!waker) return lock;
  std::ignore = endpoint.cancel(waker);
  ++pausers_;
  changed_.wait(lock, [&] { return !leading_; });
  --pausers_;
  changed_.notify_all();
  return lock;
}

void Dispatcher::lead(Lock& lock, Duration timeout) {
  leading_ = true;
  lock.unlock();
  const Batch batch = endpoint.wait(batch_, timeout);
  lock.lock();
  leading_ = false;
  changed_.notify_all();
  deliver(batch);
}

void Dispatcher::deliver(const Batch& batch) {
  for (const Completion& completion : batch) deliver(completion);
  if (batch.status == Status::closed || batch.status == Status::forked) [[unlikely]] {
    over_ = true;
    ring_watches();
    help_wanted_.notify_all();
  }
}

void Dispatcher::deliver(const Completion& completion) {
  if (completion.context != nullptr) [[likely]] {
    finish(*static_cast<Outcome*>(completion.context), completion);
  } else if (completion.operation == Operation::notification) {
    notifications_.push_back(
        {.peer = completion.peer, .value = completion.data, .bytes = completion.bytes});
    if (notifications_.size() >= many_notifications) hold_notifications(true);
    ring(notifications());
  } else if (completion.operation == Operation::event) {
    events_announced_ = true;
    ring(events());
  }
}

void Dispatcher::fetch_events() {
  std::vector<Event> fresh = endpoint.events();
  events_announced_ = false;
  events_.insert(events_.begin(), std::move_iterator(fresh.rbegin()),
                 std::move_iterator(fresh.rend()));
}

void Dispatcher::hold_notifications(bool held) {
  if (std::exchange(holding_, held) != held) std::ignore = endpoint.hold_notifications(held);
}

void Dispatcher::finish(Outcome& outcome, const Completion& completion) {
  outcome.completion = completion;
  outcome.finished.store(true, std::memory_order_release);
  if (!watches_.empty()) ring(&outcome);
  // From here on another thread may free the outcome.
  outcome.next = finished_.load();
  while (!finished_.compare_exchange_weak(outcome.next, &outcome)) {
  }
}

Outcome* Dispatcher::take_finished() noexcept {
  return finished_.load() != nullptr ? finished_.exchange(nullptr) : nullptr;
}

bool Dispatcher::is_ready(Subject subject) const noexcept {
  if (over_) return true;
  if (subject == notifications()) return !notifications_.empty() || report_;
  if (subject == events()) return events_announced_ || !events_.empty() || report_;
  return static_cast<const Outcome*>(subject)->done();
}

std::size_t Dispatcher::queued(Subject subject) {
  const Lock lock(mutex_);
  if (subject != events()) return notifications_.size();
  fetch_events();
  return events_.size();
}

bool Dispatcher::is_closed() {
  const Lock lock(mutex_);
  return over_ || report_;
}

std::optional<Notification> Dispatcher::take_notification() {
  const Lock lock(mutex_);
  if (notifications_.empty()) return std::nullopt;
  const Notification first = notifications_.front();
  notifications_.pop_front();
  if (notifications_.size() <= many_notifications / 2) hold_notifications(false);
  return first;
}

std::optional<Event> Dispatcher::take_event() {
  const Lock lock(mutex_);
  if (events_.empty()) fetch_events();
  if (events_.empty()) return std::nullopt;
  Event first = std::move(events_.back());
  events_.pop_back();
  return first;
}

bool Dispatcher::watch(Subject subject, std::shared_ptr<Bell> bell, std::uint64_t token) {
  const Lock lock(mutex_);
  if (is_ready(subject)) return false;
  if (!helper_.joinable()) helper_ = start_thread("polyrail-await", [this] { help(); });
  watches_.emplace(subject, Watch{.bell = std::move(bell), .token = token});
  help_wanted_.notify_one();
  return true;
}

void Dispatcher::unwatch(Subject subject, std::uint64_t token) {
  const Lock lock(mutex_);
  const auto [first, last] = watches_.equal_range(subject);
  const auto found =
      std::find_if(first, last, [&](const auto& watch) { return watch.second.token == token; });
  if (found != last) watches_.erase(found);
}

void Dispatcher::ring(Subject subject) {
  const auto [first, last] = watches_.equal_range(subject);
  for (auto each = first; each != last; ++each) each->second.bell->ring(each->second.token);
  watches_.erase(first, last);
}

void Dispatcher::ring_watches() {
  while (!watches_.empty()) ring(watches_.begin()->first);
}

void Dispatcher::ring_all() {
  const Lock lock(mutex_);
  ring_watches();
}

void Dispatcher::help() {
  Lock lock(mutex_);
  while (!over_) {
    help_wanted_.wait(lock, [&] { return over_ || !watches_.empty(); });
    wait_until(lock, [&] { return watches_.empty(); }, 1h);
  }
}

CloseReport Dispatcher::close() {
  std::call_once(closing_, [&] {
    const CloseReport report = endpoint.close(Duration::zero());
    Lock lock(mutex_);
    // The last completions are ready, but those that await a stopped peer may never come.
    wait_until(lock, [&] { return is_over(); }, report.unfenced != 0 ? 20ms : 1h);
    report_ = report;
    ring(notifications());
    ring(events());
    changed_.notify_all();
  });
  const Lock lock(mutex_);
  return report_.value_or(CloseReport());
}

}  // namespace polyrail::python
