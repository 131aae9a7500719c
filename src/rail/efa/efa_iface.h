// An EFA port: one queue pair for the packets of all links, and one for all reads.
//
// EFA has no queue pair for each peer that could be closed to stop its reads. So reads in both
// directions have one of their own, which can be replaced with no harm to the other links.
#pragma once

#include <optional>

#include "rail/efa/address_table.h"
#include "rail/efa/srd_pair.h"
#include "rail/rdma/iface.h"

namespace polyrail::rail::efa {

class SrdLink;

class EfaIface final : public rdma::Iface {
 public:
  // Throws Error.
  explicit EfaIface(const rdma::Site& where);
  ~EfaIface() override;

  Link& dial(const wire::AddressInfo& peer, const wire::RdmaPort& far_port) override;
  Link* answer(wire::RdmaPort& far_port, ConstBytes introduction) override;
  void describe(wire::RdmaPort& own) const override;
  bool poll(Sink& sink) override;
  bool reap() noexcept override;

  // The rest is for the iface's links.

  [[nodiscard]] const SrdPair& packets() const noexcept { return *packets_; }
  // Gives null if there are no reads.
  [[nodiscard]] const SrdPair* reads() const noexcept { return reads_ ? &reads_->pair : nullptr; }
  [[nodiscard]] wire::packet::QueuePair read_queue() const noexcept;
  // Afterwards no read that either side had begun touches our memory.
  void replace_reads() noexcept;

  const wire::Gid gid = site.port.state().gid;
  AddressTable<SrdLink> addresses;
  std::size_t reads_awaited = 0;
  bool reads_failed = false;  // their queue pair may have ended, and has to be replaced

 private:
  struct Reads {
    Reads(const rdma::Port& port, const rdma::CompletionChannel& channel, std::size_t depth);

    rdma::CompletionQueue completions;
    SrdPair pair;
  };

  bool arm_more() noexcept override { return !reads_ || reads_->completions.arm(); }
  bool arrive(Sink& sink, const ibv_wc& arrival);
  SrdLink* meet(const ibv_wc& arrival, ConstBytes packet);

  std::optional<SrdPair> packets_;
  std::unique_ptr<Reads> reads_;
};

}  // namespace polyrail::rail::efa
