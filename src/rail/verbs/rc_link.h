// A link on one reliably connected queue pair. rc_posting.cpp has its requests.
#pragma once

#include <future>

#include "rail/verbs/verbs_iface.h"

namespace polyrail::rail::verbs {

class RcLink final : public rdma::PacketLink {
 public:
  // The first makes a link that dials, and the second one that answers. Both throw Error.
  RcLink(VerbsIface& iface, const wire::Gid& far_gid);
  RcLink(VerbsIface& iface, ConstBytes far_introduction);
  ~RcLink() override;

  Sent send(ConstBytes frame, bool more) override;
  void take_reply(ConstBytes far_introduction) override;

  void flush() noexcept override;
  bool is_spent(Time now) noexcept override;

  using PacketLink::take_packet;
  void complete(const ibv_wc& completion) noexcept;
  void fail_with(const ibv_wc& completion) noexcept;

 private:
  // Throws Error.
  void join(ConstBytes far_introduction);
  [[nodiscard]] bool is_joining(Duration patience) const;
  void end_joining();
  void destroy_pair() noexcept;
  void cut_off() noexcept override;
  void stop_dropped_reads() noexcept override;
  void probe() noexcept override { take_slot(rdma::Errand::probe); }
  [[nodiscard]] bool has_unconfirmed() const noexcept override { return unsignalled_ != 0; }
  bool poll_rail(Sink& sink) override;

  bool describe(rdma::Slot& slot, rdma::Slot* next, bool urgent) noexcept;

  bool describe_other(rdma::Slot& slot) noexcept;
  void take_back(const ibv_send_wr* refused) noexcept;
  void end_request(rdma::Slot& slot, bool done) noexcept;

  VerbsIface& verbs_;
  std::uint32_t inline_bytes_ = 0;
  rdma::Owner<ibv_qp> pair_;
  List<rdma::Slot, rdma::Queued> posted_;
  std::size_t unsignalled_ = 0;  // at the end of those
  // Inline requests with no slot, which a later completion ends.
  std::size_t longest_loose_ = 0;  // frame
  std::size_t loose_ = 0;
  std::size_t loose_covered_ = 0;  // of those, the ones that lie before a signalled request
  std::uint64_t loose_head_ = 0;
  std::array<ibv_sge, 2> loose_entries_{};
  ibv_send_wr loose_request_{};
  wire::packet::Introduction own_;
  wire::packet::Introduction theirs_;
  std::future<void> joining_;
  bool owes_connected_ = false;  // to the sink
  Time cut_off_at_ = never;
  std::optional<std::uint64_t> last_lap_;  // once it takes no more receive buffers
};

}  // namespace polyrail::rail::verbs
