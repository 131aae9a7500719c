#include "rail/listener.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>

#include "os/system.h"

namespace polyrail::rail {
namespace {

constexpr Duration rest_time = std::chrono::milliseconds(100);
// So that a flood of callers cannot hold up the peers that are connected. With few descriptors a
// batch is smaller than the engine's room for strangers, or it would push out callers unheard.
constexpr std::size_t largest_batch = 64;

}  // namespace

Listener::Listener(const Services& services, os::Fd socket, PollFlag& needs_poll)
    : services_(services),
      socket_(std::move(socket)),
      needs_poll_(needs_poll),
      batch_(std::clamp<std::size_t>(os::open_file_limit() / 16, 1, largest_batch)) {
  if (::listen(socket_.get(), SOMAXCONN) != 0 ||
      !services_.poller.add(socket_.get(), EPOLLIN, this)) {
    os::throw_error("cannot listen for peers");
  }
}

// The shutdown refuses callers at once, even while a child has yet to exec and close its copy.
Listener::~Listener() {
  services_.poller.remove(socket_.get());
  ::shutdown(socket_.get(), SHUT_RDWR);
}

[[gnu::noinline]] os::Fd Listener::accept_one() noexcept {
  ready_ = false;  // epoll says so again while callers are left
  // A caller over shm passes a descriptor, which the kernel would discard if there were no room.
  const os::Fd spare = os::Fd::open([&] { return ::fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0); });
  os::Fd accepted = os::Fd::open([&] {
    return spare ? ::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
  });
  if (!accepted && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) rest(errno);
  return accepted;
}

void Listener::rest(int error) noexcept {
  services_.poller.remove(socket_.get());
  resting_until_ = os::now() + rest_time;
  if (warned_ || error == ENOMEM) return;  // the message would need memory too
  warned_ = true;
  services_.log.write(LogLevel::warn, "{}", os::describe_error("new peers have to wait", error));
}

void Listener::attend(Time now) noexcept {
  if (resting_until_ > now) return;
  resting_until_ = services_.poller.add(socket_.get(), EPOLLIN, this) ? never : now + rest_time;
}

}  // namespace polyrail::rail
