// The two cables of `scripts/guest --cables 2`, with a process at each end.
#pragma once

#include <array>
#include <iosfwd>
#include <string>

#include "support/network.h"

namespace polyrail::test {

// By cable. Traffic between two users of one device would never reach a cable.
inline const std::array<std::string, 2> near_rails{"verbs:rxe0", "verbs:rxe2"};
inline const std::array<std::string, 2> far_rails{"verbs:rxe1", "verbs:rxe3"};
inline const std::string loopback = "tcp:lo";

struct Ends {
  int cables = 1;
  bool with_tcp = false;
  Config config{.peer_timeout = 1h};
  // Each process calls it before it makes its context.
  std::function<void()> prepare = [] {};
};

// Throws anywhere else.
void need_guest();

// As TwoHosts::converse(). Throws outside the guest, where the interfaces are not ours to cut.
void across(const Ends& ends, const HostScript& near, const HostScript& far);

// Both sides call it. Afterwards there are so many links.
void link_up(Side& side, std::uint64_t links);

// As the kernel counts what leaves the near end, headers included.
std::uint64_t bytes_on_cable(int cable);

enum class Fault : std::uint8_t { own_end_down, far_end_down, silent_loss };
void PrintTo(Fault fault, std::ostream* out);

// Afflicts the first cable for as long as it exists.
class Outage {
 public:
  explicit Outage(Fault fault);
  ~Outage();
  Outage(const Outage&) = delete;
  Outage& operator=(const Outage&) = delete;

 private:
  std::string remedy_;
};

}  // namespace polyrail::test
