// What joins two processes on one host: a Unix socket, a handle on the peer's process, and the
// shared segment. Direct copies keep it alive after its link has closed.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "base/immovable.h"
#include "os/fd.h"
#include "os/mapping.h"
#include "rail/rail.h"
#include "rail/ring.h"
#include "rail/shm/names.h"
#include "rail/shm/segment.h"

namespace polyrail::rail::shm {

struct Failure {
  Loss loss = Loss::broken;
  std::string why;  // empty: no failure

  explicit operator bool() const noexcept { return !why.empty(); }
};

class Connection : Immovable {
 public:
  // Connects, makes the segment and sends it.
  Failure dial(const Whereabouts& peer, std::size_t ring_bytes);
  void adopt(os::Fd accepted) noexcept;
  // Maps the segment of an adopted socket, if it has arrived.
  Failure receive_segment();
  // Reads the doorbell's rings. Fails once the peer has closed or exited.
  [[nodiscard]] Failure drain_doorbell();
  // Sends the descriptor of our store, as a ring of the doorbell.
  [[nodiscard]] bool pass_store(int store) const noexcept;
  // Gives the peer's store, or nothing if it has not come. May read the doorbell's rings to get at
  // it.
  [[nodiscard]] const os::Fd& peer_store() noexcept;
  // These two pass and take descriptors of GPU memory, which arrive in order.
  [[nodiscard]] bool pass_piece(int piece) const noexcept;
  [[nodiscard]] os::Fd take_piece() noexcept;

  [[nodiscard]] bool mapped() const noexcept { return own_ != nullptr; }
  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  // This descriptor is readable once the peer has exited, whoever else holds its socket. It may be
  // -1.
  [[nodiscard]] int process() const noexcept { return process_.get(); }
  [[nodiscard]] bool same_user() const noexcept { return same_user_; }
  // Gives 0 if the peer is another user's, or in a pid namespace that we cannot see.
  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  // Makes a system call. Once it gives false, the peer writes no more, and its pid may be
  // another's.
  [[nodiscard]] bool peer_present() const noexcept;
  // A dying process may close its socket before the driver has stopped its copies.
  [[nodiscard]] bool peer_gpu_may_run() const noexcept;

  [[nodiscard]] Side& own() const noexcept { return *own_; }
  [[nodiscard]] Side& peer() const noexcept { return *peer_; }
  [[nodiscard]] Guest& own_guest() const noexcept { return segment().guests[side_]; }
  [[nodiscard]] Guest& peer_guest() const noexcept { return segment().guests[1 - side_]; }
  [[nodiscard]] auto& own_last_head() const noexcept {
    return segment().last_heads[side_].position;
  }
  [[nodiscard]] auto& peer_last_head() const noexcept {
    return segment().last_heads[1 - side_].position;
  }
  [[nodiscard]] std::span<Slot> own_slots() const noexcept { return segment().slots[side_]; }
  [[nodiscard]] std::span<Slot> peer_slots() const noexcept { return segment().slots[1 - side_]; }
  [[nodiscard]] RingView outgoing() const noexcept { return ring(side_, *peer_); }
  [[nodiscard]] RingView incoming() const noexcept { return ring(1 - side_, *own_); }

  // Call after publishing whatever `reason` stands for.
  void wake_peer(std::uint32_t reason) const noexcept {
    if (wants_waking(peer_->wake, reason)) [[unlikely]]
      ring_doorbell();
  }
  void ring_doorbell() const noexcept;

 private:
  [[nodiscard]] Segment& segment() const noexcept {
    return *reinterpret_cast<Segment*>(mapping_.data());
  }
  ssize_t read_rings() noexcept;
  [[nodiscard]] RingView ring(std::size_t writer, Side& reader) const noexcept;
  bool map(const os::Fd& memory, std::size_t ring_bytes, std::size_t side);
  void identify_peer();

  Side* own_ = nullptr;
  Side* peer_ = nullptr;
  std::size_t side_ = 0;
  std::size_t ring_bytes_ = 0;
  os::Mapping mapping_;
  os::Fd socket_;
  os::Fd process_;
  os::Fd peer_store_;
  std::vector<os::Fd> pieces_;
  mutable std::atomic<Time> absent_since_{never};  // relaxed: any thread's reading will do
  bool same_user_ = false;
  pid_t pid_ = 0;
  std::uint64_t probe_word_ = 0;
};

}  // namespace polyrail::rail::shm
