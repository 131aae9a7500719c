#include "os/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/system.h"

namespace polyrail::os {
namespace {

timespec to_timespec(Duration time) noexcept {
  constexpr std::int64_t second = 1'000'000'000;
  return {.tv_sec = time.count() / second, .tv_nsec = time.count() % second};
}

}  // namespace

Poller::Poller() : epoll_(Fd::open([] { return epoll_create1(EPOLL_CLOEXEC); })) {
  if (!epoll_) throw_error("cannot make an epoll set");
}

bool Poller::add(int fd, std::uint32_t events, Watcher* watcher) const noexcept {
  epoll_event event{.events = events, .data = {.ptr = watcher}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void Poller::remove(int fd) const noexcept {
  if (fd >= 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

bool Poller::dispatch() const noexcept {
  std::array<epoll_event, 256> events;  // NOLINT(*-member-init): the kernel fills it
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    static_cast<Watcher*>(events[i].data.ptr)->on_ready(events[i].events);
  }
  return count > 0;
}

Bell::Bell() : event_(Fd::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
  if (!event_) throw_error("cannot make an eventfd");
}

void Bell::ring() const noexcept { eventfd_write(event_.get(), 1); }

void Bell::clear() const noexcept {
  eventfd_t rings = 0;
  eventfd_read(event_.get(), &rings);
}

Timer::Timer()
    : timer_(Fd::open([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })) {
  if (!timer_) throw_error("cannot make a timerfd");
}

void Timer::set(Time at) const noexcept {
  const itimerspec once{.it_interval = {}, .it_value = to_timespec(at)};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &once, nullptr);
}

bool Timer::take() const noexcept {
  std::uint64_t expirations = 0;
  return ::read(timer_.get(), &expirations, sizeof expirations) > 0;
}

void sleep_until(std::span<pollfd> fds, Time deadline) noexcept {
  const timespec timeout = to_timespec(std::max(deadline - now(), Duration::zero()));
  ppoll(fds.data(), fds.size(), deadline == never ? nullptr : &timeout, nullptr);
}

}  // namespace polyrail::os
