// A worker's UCP endpoints: which peer each leads to, which have failed, and which are closing.
// A peer is forgotten once it has gone, no endpoint leads to it, and none of its messages is left.
#pragma once

#include <polyrail/address.h>
#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>

#include "request.h"

namespace polyrail::ucp {

struct Closing;
struct Departed;
struct Unflushed;

// As a task, it is told whenever the library has events.
class Peers : public Task {
 public:
  explicit Peers(ucp_worker& worker) noexcept;
  ~Peers();

  // Several endpoints may lead to one peer. Closing them never disconnects it, since it may be
  // sending on an endpoint of its own.
  ucp_ep& connect(const Address& address);
  // Gives an endpoint that works and leads to this peer, and makes one if there is none.
  ucp_ep& leading_to(Peer peer);

  // `request` ends, and the endpoint is deleted, once nothing needs the endpoint any more.
  void close(ucp_ep& ep, Request& request, bool by_force) noexcept;
  [[nodiscard]] bool has_chores() const noexcept { return !closing_.empty() || !departed_.empty(); }
  void do_chores() noexcept;
  // Cancels what the closing of the worker is not to wait for.
  void abandon() noexcept;

  List<ucp_ep, Unflushed> unflushed;  // those that a flush of the worker has to look at

 private:
  // An outsider is a process that a job has connected to later, and may disconnect from.
  enum class Role : std::uint8_t { undecided, member, outsider };

  // Belongs to the peer that now has this index. Endpoints to its earlier holders stay in `eps`.
  struct Slot : Hook<Departed> {
    [[nodiscard]] bool is_wanted() const noexcept;

    Peer peer;
    Role role = Role::undecided;
    std::uint64_t disconnects = 0;  // of the job, when the peer got its role
    std::list<ucp_ep> eps;
  };

  Slot& slot_of(Peer peer);
  ucp_ep& add(Peer peer);
  void let_go(Slot& slot) noexcept;
  void forget(Slot& slot) noexcept;
  void take_events();
  void fail(ucp_ep& ep, Status cause) noexcept;
  void give_up(Status cause) noexcept;
  // Gives the request of the close.
  Request& remove(ucp_ep& ep) noexcept;

  ucp_worker& worker_;
  List<ucp_ep, Closing> closing_;
  List<Request, UnderWay> orphans_;  // sends that outlast their endpoints
  List<Slot, Departed> departed_;    // peers that are kept only for their messages
  std::deque<Slot> by_index_;
  std::size_t members_ = 0;
  unsigned turns_ = 0;  // of do_chores()
};

}  // namespace polyrail::ucp
