// Two ends of one link on any rail, each with a sink that records what it is given.
// A new rail joins the contract suite by getting a name in bench.cpp.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "memory/pinning.h"
#include "models/rdma/fixture.h"
#include "models/sim_rail.h"
#include "rail/rail.h"
#include "rail/rdma/devices.h"
#include "rail/services.h"

namespace polyrail::contract {

using Buffer = std::vector<std::byte>;

Buffer noise(std::size_t size, std::uint64_t seed);
// Into `count` parts of unequal lengths.
std::vector<Bytes> split(Bytes whole, std::size_t count);

// The models "infiniband", "roce" and "efa". Or only "device", where RAIL_CONTRACT_DEVICES names
// the real ports of the two ends, as in "verbs:rxe0,verbs:rxe1".
std::vector<std::string> rdma_kinds();

struct Recorder final : rail::Sink {
  void on_opened(rail::Link& opened) override { link = &opened; }
  bool on_frame(rail::Link& on, ConstBytes frame) override;
  void on_chunk(rail::Link& on, rail::Landing& landing) override;
  void on_landed(rail::Link& on, const rail::Landing& landing) override;
  void on_lost(rail::Link& on, rail::Loss how, std::string_view why) override;

  rail::Link* link = nullptr;
  bool hungry = true;
  std::vector<Buffer> frames;
  // By wire::Chunk::receive, which is also the owner. A chunk without a place is dropped.
  std::map<std::uint64_t, std::vector<Bytes>> places;
  std::map<std::uint64_t, rail::Pins> pins;  // likewise; each is handed over once
  std::vector<wire::Chunk> begun;
  std::vector<wire::Chunk> dropped;
  std::vector<wire::Chunk> landed;
  std::optional<rail::Loss> loss;
  std::string why_lost;
  std::size_t frames_before_loss = 0;
};

struct End : Immovable {
  End(const std::string& kind, sim::Network& network, std::uint64_t identity);

  Settings settings;
  Log log{LogLevel::off};
  os::Poller poller;
  std::deque<rail::Traffic> traffic;
  memory::RegionTable regions;
  rail::Services services;
  std::optional<rail::rdma::Devices> devices;
  std::optional<memory::Pinning> pinning;
  std::unique_ptr<rail::Rail> rail;
  wire::AddressInfo info;
  Recorder got;
};

class Bench {
 public:
  explicit Bench(const std::string& kind);

  // A link to ourselves has one end, which is both of these.
  End& near() { return *near_; }
  End& far() { return far_ ? *far_ : *near_; }

  // Whether a link opens only once its introduction has been answered.
  bool needs_reply();
  void dial();
  // Dials, and polls until both ends have the link.
  bool connect();
  bool poll(End& end);
  // Polls the given ends, or both. False if that takes unreasonably long.
  bool poll_until(const std::function<bool()>& done, End* only = nullptr);

 private:
  std::optional<test::rdma::FreshModel> model_;
  sim::Network network_{1};
  std::unique_ptr<End> near_;
  std::unique_ptr<End> far_;
};

}  // namespace polyrail::contract
