// What an engine sees of a simulated network: one host's cables of one kind.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "models/sim_link.h"

namespace polyrail::sim {

class SimRail final : public rail::Rail {
 public:
  SimRail(Network& given, std::uint64_t identity, std::size_t kind = 0);
  // A crash: its links fail, and nobody listens any more.
  ~SimRail() override;

  void describe(wire::AddressInfo& /*own*/) const override {}
  [[nodiscard]] std::vector<rail::Lane> lanes(const wire::AddressInfo& peer,
                                              bool with_pairs) const override;
  std::vector<rail::Link*> connect(const wire::AddressInfo& peer, rail::Lane lane) override;
  bool poll(rail::Sink& sink) override;
  void flush() override;
  Time arm(Time /*now*/) override { return wake_at; }

  SimLink& add_link(std::size_t cable, std::shared_ptr<Connection> connection, int side);
  // After a change to the cable.
  void review(std::size_t cable, bool retime);
  [[nodiscard]] std::size_t open_links() const;

  Network& network;
  std::map<std::size_t, rail::Traffic> traffic;  // by cable
  Time wake_at = never;

 private:
  Host& host_;
  std::size_t kind_;
  std::vector<std::unique_ptr<SimLink>> links_;
};

}  // namespace polyrail::sim
