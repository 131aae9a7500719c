#include "runtime/sweeper.h"

#include <sys/epoll.h>

#include "os/system.h"

namespace polyrail::runtime {
namespace {

// An application that unmaps all the time wakes the thread no more often than this.
constexpr Duration between_sweeps = std::chrono::milliseconds(10);
// While a peer that is stopped holds something up, nothing tells when it goes on.
constexpr Duration between_retries = std::chrono::milliseconds(50);

}  // namespace

Sweeper::Sweeper(memory::RegionTable& regions, int news) : regions_(regions) {
  if (news >= 0 && !news_.emplace().add(news, EPOLLIN | EPOLLET, this))
    os::throw_error("cannot listen to the unmap monitor");
}

Appointment Sweeper::visit() noexcept {
  if (news_) news_->dispatch();
  const bool done = regions_.tidy();
  if (std::exchange(heard_, false)) return {.at = os::now() + between_sweeps};
  return {.at = done ? never : os::now() + between_retries,
          .descriptor = news_ ? news_->descriptor() : -1};
}

}  // namespace polyrail::runtime
