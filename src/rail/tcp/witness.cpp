#include "rail/tcp/witness.h"

#include <poll.h>

#include "os/interfaces.h"

namespace polyrail::rail::tcp {
namespace {

os::Fd dial_beside(int link, int hops) {
  const os::SocketAddress far = os::SocketAddress::remote(link);
  const std::string interface = interface_of(link);
  Origin from = origin_of(link, interface);
  from.hops = hops;
  return start_connecting(far.ip(), far.port(), from);
}

// Whether a dial has had an answer, or has given up.
bool has_ended(const os::Fd& socket) noexcept {
  pollfd fd{.fd = socket.get(), .events = POLLOUT, .revents = 0};
  return ::poll(&fd, 1, 0) > 0;
}

}  // namespace

// The first dial goes on for as long as the question is asked, in case a packet of it was lost.
bool Witness::sees_endpoint(int link) {
  if (!std::exchange(started_, true)) {
    short_lived_ = dial_beside(link, least_hops - 1);
    ordinary_ = dial_beside(link, 0);
  }
  if (ordinary_ && has_ended(ordinary_)) {
    ordinary_opened_ = connection_error(ordinary_.get()) == 0;
    ordinary_.reset();
  }
  if (short_lived_ && has_ended(short_lived_)) {
    const bool ignored = connection_error(short_lived_.get()) == ETIMEDOUT;
    short_lived_ = ignored ? dial_beside(link, least_hops - 1) : os::Fd();
  }
  return ordinary_opened_ && short_lived_;
}

}  // namespace polyrail::rail::tcp
