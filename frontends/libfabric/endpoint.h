// A reliable datagram endpoint: one polyrail endpoint, and where its completions go.
// endpoint.cpp sets it up, posting.cpp starts its operations and delivery.cpp reports their ends.
// transfers.h names the rest.
#pragma once

#include <polyrail/endpoint.h>
#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "any_endpoint.h"
#include "pending.h"
#include "remote_cache.h"

namespace polyrail::fi {

constexpr Level level_for(std::uint64_t flags) {
  if ((flags & FI_MATCH_COMPLETE) != 0) return Level::matched;
  return (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)) != 0 ? Level::delivered
                                                                      : Level::reusable;
}

class Endpoint final : public Object<Endpoint, fid_ep>, public AnyEndpoint {
 public:
  Endpoint(Domain& owner, const fi_info* info, void* context);

  using AnyEndpoint::bind;
  using AnyEndpoint::control;
  void close();

  // All that follows needs the domain's lock.

  // Fills a spare operation in, and has `start` post it. `kind` gives the flags of its completion.
  template <typename Start>
  ssize_t post(const Route& route, std::uint64_t kind, void* context, std::uint64_t flags,
               Start start) noexcept {
    if (!route.open || !operations.has_spare()) {
      if (const int error = prepare(route); error != 0) return error;
    }
    const bool reported = route.reports(flags);
    Pending& operation =
        operations.describe_spare(context, kind, reported, reported && !route.counter);
    return guarded([&] { return posted(start(operation)); });
  }
  // Takes the spare operation, if the library has.
  [[gnu::always_inline]] ssize_t posted(Request request) noexcept {
    if (!request) [[unlikely]]
      return refuse_post(request.status);
    operations.take_spare(request);
    return 0;
  }
  // Gives 0 once `route` can take an operation.
  int prepare(const Route& route) noexcept;
  // Throws for GPU memory, which we ourselves cannot copy. Managed memory is then ready to be read.
  void require_host_memory(ConstBytes buffer) const;
  // For FI_INJECT: a copy that lasts as long as the operation.
  Bytes keep_copy(Pending& operation, std::span<const iovec> parts) const;
  int refuse_post(Status status) noexcept;

  [[gnu::always_inline]] Batch poll(std::size_t most) noexcept {
    return native.poll({polled_.data(), std::min(most, polled_.size())});
  }
  void progress() noexcept override;
  // Puts a completion into its queue and counter.
  void deliver(const Completion& completion) noexcept;
  [[nodiscard]] fi_addr_t source_of(const Completion& completion) const noexcept;

  int wait_descriptor() override;
  bool arm() noexcept override;
  Endpoint* as_sole_source() noexcept override {
    return !sends.queue || !receives.queue || sends.queue == receives.queue ? this : nullptr;
  }
  // Has the counters of remote reads and writes count those of this region.
  void follow(const Region& region);
  void stop_following(const Region& region) noexcept;

  // Only with FI_HMEM is the CUDA driver asked about each buffer.
  const MemoryKind memory = (capabilities & FI_HMEM) != 0 ? MemoryKind::detect : MemoryKind::host;
  polyrail::Endpoint native;
  ReliablePeers peers{native};
  PendingPool operations;
  Level level = Level::reusable;  // of `transmit_flags`

  const bool fenced;  // reads, writes and atomics are to keep their order
  std::size_t min_multi_receive = 64;
  RemoteCache remotes{native};

 private:
  PeerMap& peer_map() noexcept override { return peers; }
  void count_remote_access() override;
  void choose_ways() noexcept override;
  void report_loss(const Completion& loss) noexcept;
  [[nodiscard]] const Route& route_of(const Pending& operation) const noexcept;

  int descriptor_ = -1;
  std::array<Completion, 64> polled_;
};

}  // namespace polyrail::fi
