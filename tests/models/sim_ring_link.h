// One end of a simulated link over shared memory. Its two rings are the library's own, and so
// small that they often wrap and fill. Only its opening and its end travel by the cable.
#pragma once

#include "models/sim_link.h"

namespace polyrail::sim {

class SimRingLink final : public SimLink, rail::Rings {
 public:
  SimRingLink(SimRail& rail, std::size_t cable, const std::shared_ptr<Connection>& connection,
              int side);

  std::byte* reserve(std::size_t length) override;
  rail::Sent send(ConstBytes frame, bool more) override;
  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner,
                  const rail::Pins& pins) override;
  void close() noexcept override;

 private:
  void ring_doorbell() noexcept override;
  bool take_arrivals(rail::Sink& sink) override;

  rail::PollSet& poll_set_;
  std::atomic<std::uint32_t> always_wake_{rail::wake::on_news | rail::wake::on_room};
};

}  // namespace polyrail::sim
