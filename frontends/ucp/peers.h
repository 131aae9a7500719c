// A worker's UCP endpoints: which peer each leads to, which have failed, and which are closing.
#pragma once

#include <polyrail/address.h>
#include <ucp/api/ucp.h>

#include <list>
#include <vector>

#include "request.h"

namespace polyrail::ucp {

struct Closing;
struct Unflushed;

// As a task, it is told whenever the library has events.
class Peers : public Task {
 public:
  explicit Peers(ucp_worker& worker) noexcept;
  ~Peers();

  // Several endpoints may lead to one peer. So closing one never removes its peer.
  ucp_ep& connect(const Address& address);
  // Gives an endpoint that works and leads to this peer, and makes one if there is none.
  ucp_ep& leading_to(Peer peer);

  // `request` ends, and the endpoint is deleted, once nothing needs the endpoint any more.
  void close(ucp_ep& ep, Request& request, bool by_force) noexcept;
  [[nodiscard]] bool has_closing() const noexcept { return !closing_.empty(); }
  void finish_closing() noexcept;
  // Cancels what the closing of the worker is not to wait for.
  void abandon() noexcept;

  List<ucp_ep, Unflushed> unflushed;  // those that a flush of the worker has to look at

 private:
  ucp_ep& add(Peer peer);
  void take_events();
  void fail(ucp_ep& ep, Status cause) noexcept;
  void give_up(Status cause) noexcept;
  // Gives the request of the close.
  Request& remove(ucp_ep& ep) noexcept;

  ucp_worker& worker_;
  List<ucp_ep, Closing> closing_;
  List<Request, UnderWay> orphans_;  // sends that outlast their endpoints
  std::vector<std::list<ucp_ep>> by_index_;
};

}  // namespace polyrail::ucp
