#include "runtime/service.h"

#include <algorithm>

#include "os/system.h"

namespace polyrail::runtime {
namespace {

constexpr Duration giving_way = std::chrono::microseconds(50);

}  // namespace

Service::~Service() {
  if (!thread_.joinable()) return;
  {
    const auto lock = knock();
    stopping_ = true;
  }
  bell_.ring();
  thread_.join();
}

// A busy service thread lets go of the mutex too briefly for a sleeping thread to get it.
std::unique_lock<std::mutex> Service::knock() noexcept {
  knocking_.fetch_add(1, std::memory_order_relaxed);
  std::unique_lock lock(mutex_);
  knocking_.fetch_sub(1, std::memory_order_relaxed);
  return lock;
}

void Service::add(Client& client) {
  const auto lock = knock();
  if (!thread_.joinable())
    thread_ = os::start_thread("polyrail", "cannot start the service thread", [this] { run(); });
  spare_fds_.reserve(entries_.size() + 2);
  entries_.push_back({.client = &client, .appointment = {}, .ready = true});
  bell_.ring();
}

void Service::remove(Client& client) noexcept {
  const auto lock = knock();
  std::erase_if(entries_, [&](const Entry& entry) { return entry.client == &client; });
  bell_.ring();
}

Time Service::visit_clients() noexcept {
  const Time now = os::now();
  Time next = never;
  for (Entry& entry : entries_) {
    // The acquire pairs with summon(), so that the visit sees why it was asked for.
    const bool summoned = entry.client->summoned_.exchange(false, std::memory_order_acquire);
    if (summoned || entry.ready || entry.appointment.at <= now)
      entry.appointment = entry.client->visit();
    entry.ready = false;
    next = std::min(next, entry.appointment.at);
  }
  return next;
}

void Service::run() noexcept {
  std::vector<pollfd> fds;
  bool rung = true;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (rung) bell_.clear();
    const Time next = visit_clients();
    if (spare_fds_.capacity() > fds.capacity()) fds.swap(spare_fds_);
    fds.clear();
    for (const Entry& entry : entries_) {
      fds.push_back({.fd = entry.appointment.descriptor, .events = POLLIN, .revents = 0});
    }
    fds.push_back({.fd = bell_.descriptor(), .events = POLLIN, .revents = 0});
    lock.unlock();
    os::sleep_until(fds, next);
    while (knocking_.load(std::memory_order_relaxed) != 0)
      os::sleep_until({}, os::now() + giving_way);
    lock.lock();
    rung = fds.back().revents != 0;
    // If the entries have changed meanwhile, a ready one that this loop misses is found by the next
    // poll.
    for (std::size_t i = 0; i < std::min(entries_.size(), fds.size() - 1); ++i) {
      entries_[i].ready |= fds[i].revents != 0;
    }
  }
}

}  // namespace polyrail::runtime
