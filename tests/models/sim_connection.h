// What lies between the two ends of a simulated link: a reliable transport, such as TCP. It delays
// what it cannot deliver, and loses something only by failing.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "models/sim_network.h"

namespace polyrail::sim {

// An idle link notices a fault only with a probe of the transport's own.
inline constexpr Duration keepalive = std::chrono::seconds(1);

struct Packet {
  std::size_t length = 0;
  std::vector<std::byte> bytes{};
  std::optional<wire::Chunk> chunk{};
  std::vector<Bytes> unread{};  // the sender's own memory, until it arrives or is withdrawn
  std::uint64_t owner = 0;
  Time due = never;
  bool held_up = false;

  void read();
};

// One direction.
struct Way {
  Host* from = nullptr;
  std::deque<Packet> packets;
  // Sent, and not known to have been taken.
  std::size_t load_packets = 0;
  std::size_t load_bytes = 0;
  // Of those, the taken ones. Their sender cannot learn of them while either way is impaired.
  std::size_t taken_packets = 0;
  std::size_t taken_bytes = 0;
  bool blocked = false;
  Time resumes_at{};
  Time unanswered_from = never;
  Time ends_at = never;  // when its receiver can learn that nothing more will come
  bool wants_room = false;
  std::function<void(Time)> wake_sender;  // empty once that has gone

  // These are for a SimRingLink.
  std::vector<std::byte> ring;
  std::atomic<std::uint64_t> head{0};
  std::atomic<std::uint64_t> last_head{0};
  std::array<rail::Slot, 4> slots{};  // its sender's
  bool shut = false;                  // its sender has closed the link, rather than died
};

// Side 0 has dialled. Each side sends on the way of its own number.
class Connection : Immovable {
 public:
  Connection(Network& network, std::size_t cable, Host& dialler, Host& listener);

  // Takes note of the hosts' faults.
  void review();
  void retime(int side);
  void sever();
  void stall(int side, Duration time);

  [[nodiscard]] bool has_room(int side);
  void occupy(int side, const Packet& packet);
  void send(int side, Packet packet);
  void end(int side);

  // The earliest time at which that way can deliver what is due then.
  [[nodiscard]] Time passable(int side, Time due) const;
  // The packet of that way that arrives first, or the end.
  [[nodiscard]] std::deque<Packet>::iterator first(int side);
  Packet take(int side, const std::deque<Packet>::iterator& packet);

  // Since when that side has had no acknowledgement; perhaps in the future, or never.
  [[nodiscard]] Time silent_from(int side) const;
  [[nodiscard]] Duration trip();
  [[nodiscard]] bool broken() const { return broken_; }
  [[nodiscard]] const Cable& cable() const { return network_.fabric.cables[cable_]; }
  [[nodiscard]] const Kind& kind() const { return network_.fabric.kinds[cable().kind]; }
  [[nodiscard]] Host::Plug& plug(int side) const { return ways[side].from->plugs[cable_]; }

  std::array<Way, 2> ways;

 private:
  [[nodiscard]] bool impaired() const;
  void begin_impairment();
  void resume(int side, Duration after);
  void schedule(int side, Packet& packet);
  void wake(int side, Time at) const;

  Network& network_;
  std::size_t cable_;
  bool broken_ = false;
};

}  // namespace polyrail::sim
