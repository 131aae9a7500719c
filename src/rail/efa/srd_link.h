// A link over EFA's reliable datagrams, which come in any order: it numbers its packets, and puts
// the peer's back in order. srd_posting.cpp has its requests.
#pragma once

#include <map>

#include "rail/efa/efa_iface.h"

namespace polyrail::rail::efa {

class SrdLink final : public rdma::PacketLink {
 public:
  // Throws Error.
  SrdLink(EfaIface& iface, const wire::RdmaPort& far_port, std::uint64_t connection);
  ~SrdLink() override;

  static SrdLink& of(rdma::PacketLink* link) noexcept {
    return *static_cast<SrdLink*>(link);  // NOLINT(*-static-cast-downcast): an iface has one kind
  }

  Sent send(ConstBytes frame, bool more) override;
  void flush() noexcept override;
  bool is_spent(Time now) noexcept override;

  void dial(std::uint64_t identity) noexcept;
  // Takes a packet, from its route on. Returns whether the sink wants more.
  [[gnu::always_inline]] bool take(Sink& sink, ConstBytes packet) {
    const auto sequence = load<std::uint32_t>(&packet[offsetof(wire::packet::Route, sequence)]);
    const ConstBytes rest = packet.subspan(sizeof(wire::packet::Route));
    if (sequence != next_in_ || !in_step_) [[unlikely]]
      return take_out_of_step(sink, sequence, rest);
    ++next_in_;
    return take_packet(sink, rest);
  }
  void complete(const ibv_wc& completion) noexcept;
  void on_reads_replaced() noexcept;

 private:
  using Slots = List<rdma::Slot, rdma::Queued>;

  void cut_off() noexcept override;
  void stop_dropped_reads() noexcept override { efa_.replace_reads(); }
  // Packets that are sent again and again are probes already.
  void probe() noexcept override {
    if (refused_.empty()) send_signal(wire::packet::Kind::credit);
  }
  bool poll_rail(Sink& sink) override;
  void before_loan() override;
  void on_moved(const wire::packet::QueuePair& far_lender) noexcept override;

  bool take_out_of_step(Sink& sink, std::uint32_t sequence, ConstBytes packet);
  bool take_early_packets(Sink& sink);
  void take_opening(Sink& sink, ConstBytes packet);
  bool send_opening() noexcept;

  void number(const rdma::Slot& slot) noexcept;
  void describe(ibv_qp_ex* builder, const rdma::Slot& slot) const noexcept;
  void take_back(rdma::Slot& slot) noexcept;
  void post_packets(Slots& packets) noexcept;
  void post_reads(Slots& reads) noexcept;
  void count_awaited(const rdma::Slot& slot, bool awaited) noexcept;
  void complete_badly(rdma::Slot& slot, const ibv_wc& completion) noexcept;
  void drop_all(Slots& slots) noexcept;
  bool resend_if_due() noexcept;

  EfaIface& efa_;
  const wire::packet::QueuePair own_{.queue = efa_.packets().number(),
                                     .qkey = efa_.packets().qkey()};
  rdma::AddressHandle handle_;
  const std::uint32_t far_queue_;
  const std::uint32_t far_qkey_;
  const std::uint64_t connection_;
  std::uint32_t next_out_ = 0;
  std::uint32_t next_in_ = 0;
  bool in_step_ = false;  // it is open, and holds no early packet
  bool sated_ = false;    // the sink wants no more in this poll
  std::map<std::uint32_t, std::vector<std::byte>> early_;

  std::optional<std::uint64_t> target_;  // of one that dials
  bool owes_opening_ = false;
  wire::packet::QueuePair far_lender_;
  wire::packet::QueuePair told_lender_;

  Slots fresh_reads_;
  Slots reading_;
  Slots stranded_;  // reads that wait to hear where the peer's lender has moved
  Slots refused_;   // packets that wait for the peer to be ready
  Time stranded_until_{};
  Duration back_off_{};
  Time resend_at_{};
};

}  // namespace polyrail::rail::efa
