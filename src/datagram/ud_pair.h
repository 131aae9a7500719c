// One UD queue pair with its buffers. Its number is in our address, so after a failure it is
// restarted and not replaced. That is why it posts its receives itself, and has no ReceivePool.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/log.h"
#include "rail/rdma/completions.h"
#include "rail/rdma/port.h"
#include "rail/rdma/slab.h"
#include "wire/datagram.h"

namespace polyrail::datagram {

struct UdTarget {
  std::shared_ptr<rail::rdma::AddressHandle> handle;
  std::uint32_t queue_pair = 0;
  std::uint32_t qkey = 0;
};

class UdPair : Immovable {
 public:
  // Throws Error.
  UdPair(rail::rdma::Port& port, memory::RegistrationCache& cache,
         const rail::rdma::CompletionChannel& channel, const Log& log, std::size_t packet_bytes,
         std::size_t backlog);
  // Gives the sends that are posted a moment to leave.
  ~UdPair();

  [[nodiscard]] std::uint32_t number() const noexcept { return pair_->qp_num; }
  [[nodiscard]] std::uint32_t qkey() const noexcept { return qkey_; }
  [[nodiscard]] rail::rdma::CompletionQueue& arrivals() noexcept { return arrivals_; }
  // Returns whether the queue pair has failed, and could not be restarted.
  [[nodiscard]] bool is_broken() const noexcept { return broken_; }

  Status send(const UdTarget& to, ConstBytes packet) noexcept;
  // Returns whether take() would give a packet.
  bool has_packet() noexcept;
  // Returns the next packet, which stays valid until the next send(), has_packet() or take().
  std::optional<ConstBytes> take() noexcept;

 private:
  // Both give 0 or an error's number.
  int start() noexcept;
  int post_receive(std::size_t index) noexcept;

  // Gives a completion whose failure has stopped the queue pair, if there is one.
  std::optional<ibv_wc> reap_sends() noexcept;
  void await_completions(bool of_receives_too) noexcept;
  void restart(const ibv_wc& failed) noexcept;
  void give_up(const char* what, int error) noexcept;

  rail::rdma::Port& port_;
  const Log& log_;
  const std::uint32_t qkey_;
  const std::uint32_t receive_bytes_;
  rail::rdma::Slab outgoing_;
  rail::rdma::Slab incoming_;
  rail::rdma::CompletionQueue departures_;
  rail::rdma::CompletionQueue arrivals_;
  // Holds the handle of each send buffer. A handle must outlast the sends that use it, even if its
  // peer is removed.
  std::vector<std::shared_ptr<rail::rdma::AddressHandle>> handles_in_use_;
  std::vector<std::size_t> spare_;  // send buffers
  std::size_t posted_receives_ = 0;
  std::optional<ibv_wc> arrived_;     // polled, and not yet taken
  std::optional<std::size_t> taken_;  // the buffer that the caller may still be reading
  bool restarted_before_ = false;
  bool broken_ = false;
  rail::rdma::Owner<ibv_qp> pair_;  // last, so that it ends before all that it uses
};

}  // namespace polyrail::datagram
