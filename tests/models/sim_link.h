// One end of a simulated link.
//
// It is as awkward as rail.h allows: it turns busy, holds frames back, reads a chunk's payload late
// and lands it in two steps, and counts silence only from the first time that it is asked.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/sim_connection.h"

namespace polyrail::sim {

class SimLink : public rail::Link {
 public:
  SimLink(SimRail& rail, std::size_t cable, std::shared_ptr<Connection> connection, int side);
  // Unless it was closed, this is a crash.
  ~SimLink() override;

  rail::Sent send(ConstBytes frame, bool more) override;
  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner,
                  const rail::Pins& pins) override;
  void withdraw(std::uint64_t owner) noexcept override;
  [[nodiscard]] rail::Health health(Time now, bool in_doubt) override;
  Link* identify(const wire::AddressInfo& peer, std::uint32_t lane, bool dial_back) override;
  void close() noexcept override;

  void flush();
  void review(bool retime);
  bool poll(rail::Sink& sink);

  bool closed = false;
  Time wake_at = never;  // poll() has nothing to do before

 protected:
  bool lose(rail::Sink& sink, rail::Loss loss, std::string_view why);

  Network& network_;
  std::shared_ptr<Connection> connection_;
  int side_;
  int far_;

 private:
  // Does what an open link has to. Returns whether anything happened.
  virtual bool take_arrivals(rail::Sink& sink);
  void wake(Time at);
  void hold(Packet packet);
  bool open(rail::Sink& sink);
  bool deliver(rail::Sink& sink);
  bool meets_mishap(ConstBytes frame);
  void begin_landing(rail::Sink& sink, Packet packet);
  void finish_landing(rail::Sink& sink);
  [[nodiscard]] Time next_event();
  [[nodiscard]] bool unplugged() const;

  SimRail& rail_;
  std::optional<Time> opens_at_;
  std::vector<Packet> held_;
  rail::Landing landing_;
  std::optional<Packet> half_landed_;
  bool squatted_ = false;  // its far end is the host's squatter
  bool witnessed_ = false;
  bool no_carrier_ = false;  // as the sink knows it
  Time silent_from_ = never;
  Time first_asked_{};  // in that silence
};

}  // namespace polyrail::sim
