// Stands between the fuzzer's links and the engine, and keeps its own account of the leases that
// those links have granted.
#pragma once

#include <map>

#include "engine/dispatch.h"
#include "fuzz/fuzz.h"

namespace polyrail::fuzz {

class LeaseWatch final : public rail::Sink {
 public:
  explicit LeaseWatch(engine::Engine& engine) : engine_(engine), sink_(engine) {}

  [[nodiscard]] bool any_lease_at(Time time) const {
    return std::ranges::any_of(until_, [&](const auto& lease) { return time < lease.second; });
  }

  // A lease ends with its channel.
  void forget_ended_channels() {
    std::erase_if(until_, [&](const auto& lease) {
      const auto [peer, incarnation] = lease.first;
      const engine::Channel* const channel = engine_.peers.at(peer).channel.get();
      return channel == nullptr || channel->incarnation != incarnation;
    });
  }

  bool on_frame(rail::Link& link, ConstBytes frame) override {
    const engine::Channel* const channel = engine::state_of(link).channel;
    if (channel != nullptr && frame.size() >= sizeof(wire::Header) + sizeof(wire::Lease) &&
        load<wire::Header>(frame.data()).type == wire::Type::lease) {
      Time& until = until_[{channel->peer.index, channel->incarnation}];
      until = std::max(until, Time(load<wire::Lease>(&frame[sizeof(wire::Header)]).until));
    }
    return sink_.on_frame(link, frame);
  }

  void on_opened(rail::Link& link) override { sink_.on_opened(link); }
  void on_chunk(rail::Link& link, rail::Landing& landing) override {
    sink_.on_chunk(link, landing);
  }
  void before_landing(rail::Link& link) override { sink_.before_landing(link); }
  void on_fault(rail::Link& link, std::uint64_t owner) override { sink_.on_fault(link, owner); }
  void on_landed(rail::Link& link, const rail::Landing& landing) override {
    sink_.on_landed(link, landing);
  }
  void on_changed(rail::Link& link) override { sink_.on_changed(link); }
  void on_lost(rail::Link& link, rail::Loss loss, std::string_view why) override {
    sink_.on_lost(link, loss, why);
  }

 private:
  const engine::Engine& engine_;
  engine::Dispatch sink_;
  std::map<std::pair<std::uint32_t, std::uint64_t>, Time> until_;  // by peer and incarnation
};

}  // namespace polyrail::fuzz
