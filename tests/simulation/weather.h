// A seeded network, and the seeded faults of its cables. None keeps two hosts apart for anything
// like the peer timeout, so none excuses an error.
#pragma once

#include "simulation/agenda.h"
#include "simulation/world.h"

namespace polyrail::sim {

Fabric pick_fabric(Network& network);

class Weather : Immovable {
 public:
  Weather(World& world, Agenda& agenda, const Log& story);

  // Soon after traffic has been posted: perhaps breaks or mends something.
  void schedule();
  // Ends the storm. One cable works from now on, and the others may stay as they are.
  void calm(bool need_first_contact);
  // Mends everything.
  void clear();

 private:
  void change();
  void black_out();
  Mishap trap(ConstBytes frame);
  Fault pick_fault();
  void set(Host* host, std::size_t cable, Fault fault);

  World& world_;
  Network& network_;
  Agenda& agenda_;
  const Log& story_;
  Time mishaps_until_ = never;  // or a run of them could outlast the peer timeout
  bool stormy_ = true;
  unsigned changes_left_;
  unsigned mishaps_left_;
  std::uint64_t mishap_odds_;
  std::uint64_t prey_;  // a bit for each type of frame that a mishap can befall; bit 0 for chunks
};

}  // namespace polyrail::sim
