// What reliable and datagram endpoints share: what they are bound to, and their default flags.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstdint>

#include "address_vector.h"
#include "base/immovable.h"
#include "completion_queue.h"
#include "counter.h"
#include "domain.h"
#include "object.h"
#include "offer.h"
#include "peer_map.h"

namespace polyrail::fi {

// This flag is ours. It marks the fi_inject_* calls, whose success gets no entry in any queue.
inline constexpr std::uint64_t unreported = std::uint64_t{1} << 63U;

// A route says where one kind of operation is reported: sends, receives, reads or writes.
struct Route {
  bool open = false;          // the endpoint is enabled, and has the capability
  std::uint64_t implied = 0;  // FI_COMPLETION, unless completion is selective
  Use<CompletionQueue> queue;
  Use<Counter> counter;

  // Whether an operation with these flags gets an entry for its success.
  [[nodiscard]] bool reports(std::uint64_t flags) const noexcept {
    return ((flags | implied) & FI_COMPLETION) != 0 && (flags & unreported) == 0;
  }
};

extern fi_ops_collective collective_calls;

// fi_getname() is all that an endpoint without connections has of these.
template <auto NameOf>
inline fi_ops_cm connection_calls{
    .size = sizeof(fi_ops_cm),
    .setname = absent,
    .getname =
        [](fid_t handle, void* name, std::size_t* size) noexcept {
          return guarded(
              [&] { return copy_name(NameOf(handle), name, given(size)) ? 0 : -FI_ETOOSMALL; });
        },
    .getpeer = absent,
    .connect = absent,
    .listen = absent,
    .accept = absent,
    .reject = absent,
    .shutdown = absent,
    .join = absent};

class AnyEndpoint : Immovable {
 public:
  virtual ~AnyEndpoint() = default;

  void bind(fid_t other, std::uint64_t flags);
  void control(int command, void* argument);

  // All that follows needs the domain's lock.

  // Polls, and delivers to the queues and counters.
  virtual void progress() noexcept = 0;
  virtual int wait_descriptor() = 0;
  // Whether that descriptor will now be readable by the time of the next completion.
  virtual bool arm() noexcept = 0;
  // Gives this endpoint if its completion queue may poll it directly.
  virtual Endpoint* as_sole_source() noexcept { return nullptr; }

  const Use<Domain> domain;
  Lock& lock;
  const std::uint64_t capabilities;
  std::uint64_t transmit_flags = 0;
  std::uint64_t receive_flags = 0;
  Route sends;
  Route receives;
  Route reads;
  Route writes;
  bool counted = false;  // some route has a counter

 protected:
  AnyEndpoint(Domain& owner, const fi_info* info);

  virtual PeerMap& peer_map() noexcept = 0;
  // A counter has been bound for what peers do to the domain's regions.
  virtual void count_remote_access() {}

  // Gives the error for posting to a route that is not open.
  [[nodiscard]] int refuse_route() const noexcept;
  // Wakes whoever sleeps on its queues and counters.
  void announce() noexcept;
  void disable() noexcept;

  Use<Counter> remote_reads_;
  Use<Counter> remote_writes_;

 private:
  void bind_queue(CompletionQueue& queue, std::uint64_t flags);
  void bind_counter(Counter& counter, std::uint64_t flags);
  void enable();
  [[nodiscard]] std::array<Reporter*, 8> reporters() const noexcept;  // some are null

  bool enabled_ = false;
  Use<AddressVector> addresses_;
  Use<EventQueue> events_;
};

}  // namespace polyrail::fi
