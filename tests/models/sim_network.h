// A simulated network in virtual time: its cables, its hosts, and what is wrong with them.
// One seed decides everything.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "rail/rail.h"

namespace polyrail::sim {

// What the links of one rail have in common.
struct Kind {
  std::size_t max_frame = 8192;
  std::size_t max_chunk = 8192 - wire::chunk_unit;
  std::size_t max_push = 32 << 10;
  bool ordered = false;
  // A link is busy while it holds this many frames and chunks, or bytes.
  std::size_t max_packets = 24;
  std::size_t max_bytes = 4 << 20;
  bool low_latency = false;
  bool rings = false;  // its links are lossless, so its cables must have no faults
};

// Every host is on every cable, and can send at its full rate.
struct Cable {
  std::size_t kind = 0;
  Duration delay = std::chrono::microseconds(5);
  Duration jitter = std::chrono::microseconds(200);
  std::uint64_t bytes_per_second = 1'000'000'000;
  int node = rail::any_node;
};

struct Fabric {
  std::vector<Kind> kinds{Kind{}};
  std::vector<Cable> cables{Cable{}, Cable{}};
  // First contact is by any route, over the cables of kind 0, and each cable is then a pair.
  // Otherwise each is a lane from the start.
  bool pairing = false;
};

// Of one host's connection to one cable. What a fault holds up moves again once it is over, even
// if its sender has closed the link by then.
enum class Fault : std::uint8_t {
  none,
  severed,    // its links fail, and dialling fails
  silent,     // nothing moves, and nobody is told
  unplugged,  // nothing moves, and this host sees the carrier drop
  deaf,       // nothing reaches this host, not even the transport's acknowledgements
  mute,       // nothing leaves it
};

// What befalls one link as a frame is about to arrive, or when half of a chunk has.
struct Mishap {
  bool severs = false;
  Duration stall{};  // of that direction
};

class SimRail;

// It outlives its rails, as a machine does a process.
struct Host {
  struct Plug {
    Fault fault = Fault::none;
    Time free_at{};  // when all that it was given has left
  };

  std::vector<Plug> plugs;       // by cable
  std::vector<SimRail*> rails;   // by kind; null if nobody listens
  bool squatter = false;         // another program then does, and answers nothing
  bool refuses_callers = false;  // its firewall resets every dial, as if nobody listened
};

class Network : Immovable {
 public:
  explicit Network(std::uint64_t seed) : random_(seed) {}

  [[nodiscard]] Time now() const { return now_; }
  void advance(Duration step) { now_ += step; }

  // From 0 to just under `bound`.
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }
  Duration within(Duration bound) { return Duration(below(bound.count() + 1)); }
  bool one_in(std::uint64_t chances) { return below(chances) == 0; }
  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  Host& host(std::uint64_t identity);
  [[nodiscard]] std::size_t cables() const { return fabric.cables.size(); }

  void set(Host& host, std::size_t cable, Fault fault);
  // For all hosts that there are.
  void set(std::size_t cable, Fault fault);
  void set_all(Fault fault);
  // Also slows what is waiting to leave.
  void set_rate(std::size_t cable, std::uint64_t bytes_per_second);

  // Notes a breach of rail.h. It cannot throw, since the engine is not to catch it.
  void insist(bool holds, const char* rule) {
    if (!holds && misuse.empty()) misuse = rule;
  }

  Fabric fabric;                                 // set it before there is a host
  std::function<Mishap(ConstBytes frame)> trap;  // the frame is empty for a chunk
  std::string misuse;
  std::uint64_t overtakes = 0;  // frames that arrived before an earlier one
  std::uint64_t swallowed = 0;  // frames and chunks that a failed link lost
  std::uint64_t late = 0;       // those that a fault held up until their sender had closed the link
  std::uint64_t full_rings = 0;

 private:
  void review(std::size_t cable, bool retime);

  std::mt19937_64 random_;
  std::map<std::uint64_t, Host> hosts_;  // by identity
  Time now_ = std::chrono::seconds(1);
};

}  // namespace polyrail::sim
