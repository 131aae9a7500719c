// A queue pair of EFA's scalable reliable datagrams, ready to send.
#pragma once

#include "rail/rdma/port.h"

namespace polyrail::rail::efa {

class SrdPair : Immovable {
 public:
  struct Shape {
    ibv_cq* sends = nullptr;
    ibv_cq* receives = nullptr;
    std::size_t send_depth = 0;
    std::size_t receive_depth = 0;
    bool reads = false;  // instead of sends
  };

  // Throws Error.
  SrdPair(const rdma::Port& port, const Shape& shape);

  [[nodiscard]] ibv_qp* get() const noexcept { return pair_.get(); }
  [[nodiscard]] ibv_qp_ex* builder() const noexcept { return builder_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return pair_->qp_num; }
  [[nodiscard]] std::uint32_t qkey() const noexcept { return qkey_; }

 private:
  rdma::Owner<ibv_qp> pair_;
  ibv_qp_ex* builder_ = nullptr;
  std::uint32_t qkey_;
};

}  // namespace polyrail::rail::efa
