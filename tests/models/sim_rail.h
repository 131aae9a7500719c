// A simulated network in virtual time, and the rail that an engine sees of it.
//
// It is as awkward as the rail interface allows: frames are at most 8 KiB and overtake each other,
// links turn busy, a chunk's payload is read late and lands in two steps, and a link that fails
// delivers some of what was in flight. One seed decides everything.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "rail/rail.h"

namespace polyrail::sim {

inline constexpr std::size_t max_frame = 8192;

class SimRail;

// Every host is on every cable, and each cable is a lane.
class Network : Pinned {
 public:
  enum class Cable : std::uint8_t {
    whole,
    severed,  // its links fail, and dialling fails
    silent,   // nothing moves until it is whole again, and nobody is told
  };

  Network(std::uint64_t seed, std::size_t cables) : random_(seed), cables_(cables, Cable::whole) {}

  [[nodiscard]] Time now() const { return now_; }
  void advance(Duration step) { now_ += step; }

  void set(std::size_t cable, Cable state) { cables_.at(cable) = state; }
  [[nodiscard]] Cable state(std::size_t cable) const { return cables_.at(cable); }
  [[nodiscard]] std::size_t cables() const { return cables_.size(); }

  // From 0 to `bound` - 1.
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

  std::map<std::uint64_t, SimRail*> hosts;  // by identity
  std::uint64_t overtakes = 0;              // frames that arrived before an earlier one
  std::uint64_t swallowed = 0;              // frames and chunks that a failed link lost

 private:
  std::mt19937_64 random_;
  std::vector<Cable> cables_;
  Time now_ = std::chrono::seconds(1);
};

class SimLink;

class SimRail final : public rail::Rail {
 public:
  SimRail(Network& network, std::uint64_t identity);
  // A crash: its links fail, and nobody listens any more.
  ~SimRail() override;

  [[nodiscard]] rail::Traits traits() const override;
  void describe(wire::Card& /*own*/) const override {}
  [[nodiscard]] std::vector<rail::Lane> lanes(const wire::Card& peer) const override;
  std::vector<rail::Link*> connect(const wire::Card& peer, rail::Lane lane) override;
  bool poll(rail::Sink& sink) override;

  std::vector<rail::Traffic> traffic;  // by cable

 private:
  friend class SimLink;
  SimLink& add_link(std::size_t cable);

  Network& network_;
  std::uint64_t identity_;
  std::vector<std::unique_ptr<SimLink>> links_;
};

}  // namespace polyrail::sim
