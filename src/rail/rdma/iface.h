// One endpoint's side of one port: the queues and buffers that its links share, and the links.
#pragma once

#include <memory>
#include <unordered_map>

#include "rail/rdma/packet_link.h"
#include "rail/rdma/port.h"
#include "rail/rdma/receive_pool.h"
#include "rail/services.h"

namespace polyrail::rail::rdma {

// What an iface is made from. All of it outlives the iface.
struct Site {
  const Services& services;
  Port& port;
  memory::RegistrationCache& cache;
  Traffic& traffic;
  PollFlag& rail_needs_poll;
};

class Iface : public Pollable, os::Watcher, Immovable {
 public:
  struct Sizes {
    std::size_t packet_bytes = 0;
    std::size_t slots = 0;
    std::size_t completions = 0;  // of requests
    std::size_t receives = 0;
  };

  virtual ~Iface();

  // These two are Rail::connect() and Rail::answer() for one port. Both throw Error.
  virtual Link& dial(const wire::AddressInfo& peer, const wire::RdmaPort& far_port) = 0;
  virtual Link* answer(wire::RdmaPort& far_port, ConstBytes introduction) = 0;
  // Adds what a peer needs to dial.
  virtual void describe(wire::RdmaPort& /*own*/) const {}

  // These three, and poll(), do for one port what those of Rail do.
  void flush() noexcept {
    while (PacketLink* const link = held.pop()) link->flush();
  }
  void attend(Time now) noexcept;
  Time arm(Time now) noexcept;
  // Whether the iface has failed as a whole, and all its links have gone.
  [[nodiscard]] bool is_worn_out() const noexcept { return broken_ && links_.empty(); }

  // The rest is for the iface's links.

  [[nodiscard]] wire::packet::Capacity capacity() const noexcept;
  [[nodiscard]] bool has_carrier() const noexcept { return carrier_; }
  // Hands the completions of requests to their links, which call no sink. Returns whether there
  // were any.
  virtual bool reap() noexcept = 0;
  // Reaps until `done` holds. False once nothing has come of that for the patience, or it takes a
  // second.
  template <typename Done>
  bool reap_until(Done done, Duration patience) noexcept;
  void retire(PacketLink& link) noexcept;
  // Limits the next sleep only: a link that waits stays ready, and asks in each poll.
  void wake_at(Time at) noexcept { wake_at_ = std::min(wake_at_, at); }

  const Site site;
  Lender lender;
  SendPool slots;
  List<PacketLink, Ready> ready_list;
  List<PacketLink, Held> held;
  std::size_t awaited = 0;  // completions, of all links

 protected:
  // Throws Error.
  Iface(const Site& where, const Sizes& sizes);

  template <typename LinkType, typename... Arguments>
  LinkType& add_link(Arguments&&... arguments);
  template <typename Visit>
  void for_each_link(Visit visit) {
    for (const auto& entry : links_) visit(*entry.second);
  }
  // Closes the links, and gives their last packets a moment to leave.
  void drain() noexcept;
  void destroy_links() noexcept { links_.clear(); }
  // Throws Error unless a link can be made now.
  void require_working();
  void break_down(std::string_view why) noexcept;
  virtual bool arm_more() noexcept { return true; }

  // `arrive` takes a completion of the receive pool, and returns whether the sink wants more.
  template <typename Arrive>
  [[gnu::always_inline]] inline bool poll_with(Sink& sink, Arrive arrive);
  // `complete` takes each completion of the queue.
  template <typename Complete>
  bool reap_from(const CompletionQueue& queue, Complete complete) noexcept;

  CompletionChannel channel_;
  CompletionQueue sends_;

 public:
  ReceivePool receives;

 private:
  void on_ready(std::uint32_t /*events*/) noexcept override {
    rung_ = chores_due_ = true;
    needs_poll_.raise();
  }
  bool do_chores() noexcept;
  bool poll_links(Sink& sink);
  bool arm_queues() noexcept;
  void look_at_port() noexcept;

  PollFlag needs_poll_{*this, site.rail_needs_poll};  // while it is down, the queues are armed
  std::size_t packet_bytes_;
  bool chores_due_ = true;
  bool rung_ = false;
  bool broken_ = false;
  bool carrier_ = true;
  bool worked_ = false;  // since it was last armed
  std::uint32_t fork_phase_ = os::fork_phase.load();
  std::uint64_t changes_seen_ = 0;
  Time now_{};
  Time worked_at_{};
  Time wake_at_ = never;
  std::unordered_map<const PacketLink*, std::unique_ptr<PacketLink>> links_;
  std::vector<PacketLink*> retired_;  // has room for all
};

}  // namespace polyrail::rail::rdma

#include "rail/poll_set.h"
#include "rail/rdma/inline.h"  // IWYU pragma: export
