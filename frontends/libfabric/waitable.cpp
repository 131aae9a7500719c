#include "waitable.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>

namespace polyrail::fi {
namespace {

using namespace std::chrono_literals;

constexpr unsigned attempts_between_clock_reads = 32;
// Longer than the first, and the one we wait for may need our core.
constexpr auto spin_before_yielding = 4us;
constexpr auto spin_before_sleeping = 200us;
constexpr std::chrono::nanoseconds look_at_silent_sources = 1ms;
constexpr auto longest_sleep = 1h;

template <typename Call>
Descriptor open_or_refuse(Call call, const char* otherwise) {
  Descriptor made = Descriptor::open(call);
  require(static_cast<bool>(made), errno, otherwise);
  return made;
}

}  // namespace

Waitable::Waitable(Lock& lock, fi_wait_obj kind)
    : lock_(lock), kind_(kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind) {
  if (kind_ == FI_WAIT_NONE || kind_ == FI_WAIT_YIELD) return;
  require(kind_ == FI_WAIT_FD, FI_ENOSYS,
          "wait_obj can be FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD");
  bell_ = open_or_refuse([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); },
                         "cannot make an eventfd");
  all_ = open_or_refuse([] { return epoll_create1(EPOLL_CLOEXEC); }, "cannot make an epoll set");
  watch(bell_.get());
}

void Waitable::watch(int descriptor) {
  epoll_event event{.events = EPOLLIN, .data = {}};
  const bool added = epoll_ctl(all_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
  require(added, errno, "cannot add to an epoll set");
  announce();  // whoever sleeps has yet to arm it
}

void Waitable::forget(int descriptor) noexcept {
  epoll_ctl(all_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void Waitable::expect_silent_sources() {
  if (sleeps() && !tick_) {
    Descriptor tick = open_or_refuse([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); },
                                     "cannot make a timer");
    watch(tick.get());
    tick_ = std::move(tick);
  }
  announce();  // whoever sleeps has yet to set it
}

void Waitable::control_waiting(int command, void* argument) const {
  if (command == FI_GETWAITOBJ) {
    argument_of<fi_wait_obj>(argument) = kind_;
    return;
  }
  require(command == FI_GETWAIT, FI_ENOSYS, "this object has no such command");
  require(sleeps(), FI_ENODATA, "it was opened without a wait descriptor");
  argument_of<int>(argument) = all_.get();
}

int Waitable::try_wait() noexcept {
  if (!sleeps()) return refuse(FI_EINVAL, "it was opened without a wait descriptor");
  const Guard guard(lock_);
  // The bell is the sleeper's to clear.
  return !sleeper_ && !has_news() && arm() ? 0 : -FI_EAGAIN;
}

int Waitable::interrupt() noexcept {
  if (kind_ == FI_WAIT_NONE) return refuse(FI_EINVAL, "it was opened with FI_WAIT_NONE");
  ++interruptions_;
  if (sleeps()) eventfd_write(bell_.get(), 1);
  return 0;
}

bool Waitable::arm() noexcept {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  if (tick_) {
    itimerspec once{};
    once.it_value.tv_nsec = has_silent_sources() ? look_at_silent_sources.count() : 0;
    timerfd_settime(tick_.get(), 0, &once, nullptr);
  }
  armed_ = true;
  return arm_sources();
}

void Waitable::wake() noexcept {
  armed_ = false;
  eventfd_write(bell_.get(), 1);
}

// Pauses after an attempt that found nothing. Returns whether the wait goes on.
bool Waitable::rest(Patience& patience) {
  if (const std::uint64_t all = interruptions_; all != patience.interruptions) {
    interruptions_answered_ = all;
    return false;
  }
  if (patience.milliseconds == 0) return false;
  if (++patience.attempts < attempts_between_clock_reads) return true;
  const Clock::time_point now = Clock::now();
  if (patience.start == Clock::time_point{}) patience.start = now;
  const Clock::time_point deadline =
      patience.milliseconds < 0 ? now + longest_sleep
                                : patience.start + std::chrono::milliseconds(patience.milliseconds);
  if (now >= deadline) return false;

  if (sleeps() && now - patience.start >= spin_before_sleeping) {
    sleep(deadline, patience);
    return !patience.signalled;
  }
  {
    const Cancellation allowed(patience.cancellation);
    pthread_testcancel();
  }
  lock_.unlock();
  if (now - patience.start >= spin_before_yielding) {
    std::this_thread::yield();
  } else {
    patience.attempts = 0;
  }
  lock_.lock();
  return true;
}

// Does without the lock for as long as it exists.
class Waitable::Sleeper : Immovable {
 public:
  explicit Sleeper(Waitable& on) noexcept : on_(on) {
    on_.sleeper_ = true;
    on_.lock_.unlock();
  }
  // The descriptor stays armed, since the application may be asleep on it too.
  ~Sleeper() {
    on_.lock_.lock();
    on_.sleeper_ = false;
    on_.sleeper_woke_.notify_all();
  }

 private:
  Waitable& on_;
};

void Waitable::sleep(Clock::time_point until, Patience& patience) {
  if (sleeper_) {
    const Cancellation allowed(patience.cancellation);
    sleeper_woke_.wait_until(lock_, until);
    return;
  }
  // Arming clears the bell, and with it the ring of an interruption that has just come.
  if (!arm() || interruptions_ != patience.interruptions) return;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now());
  pollfd readable{.fd = all_.get(), .events = POLLIN, .revents = 0};
  const Sleeper sleeper(*this);
  const Cancellation allowed(patience.cancellation);
  patience.signalled =
      poll(&readable, 1, static_cast<int>(std::max(left, 0ms).count())) < 0 && errno == EINTR;
}

}  // namespace polyrail::fi
