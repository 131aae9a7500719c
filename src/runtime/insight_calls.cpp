// An endpoint's calls that tell of its paths, its events and its traffic.
#include <polyrail/endpoint.h>

#include "engine/paths.h"
#include "engine/stream/gaps.h"
#include "runtime/buffers.h"

namespace polyrail {
namespace {

using engine::Engine;
using runtime::Worker;

// Repeats the query, which runs under a guard, for as long as it gives busy.
template <typename Query>
Path await_path(Worker& worker, Duration timeout, Query query) {
  Path path{.status = Status::busy};
  const auto ready = [&](bool) {
    try {
      path = worker.engine.closing ? Path{.status = Status::closed} : query(worker.engine);
    } catch (const std::bad_alloc&) {
      path.status = Status::out_of_resources;
    }
    engine::settle(worker.engine);
    return path.status != Status::busy;
  };
  const Status status = worker.wait_until(ready, timeout);
  if (status != Status::ok) path.status = status;
  return path;
}

// Gives a query its number, once. No op has it as its id, since those have higher bits set.
std::uint64_t number_query(Engine& engine, std::uint64_t& asker) noexcept {
  while (asker == 0) asker = ++engine.path_queries;
  return asker;
}

std::vector<RailTraffic> traffic_by_rail(const Worker& worker) {
  std::vector<RailTraffic> all;
  for (const rail::Traffic& rail : worker.traffic()) {
    if (rail.control_only) continue;
    all.push_back({.name = rail.name,
                   .links = rail.links,
                   .bytes_sent = rail.sent,
                   .bytes_received = rail.received,
                   .bytes_direct = rail.direct,
                   .suspect_links = rail.suspects,
                   .lost_links = rail.lost,
                   .bytes_repeated = rail.repeated,
                   .device_ring_size = rail.device_ring.size,
                   .device_ring_packets = rail.device_ring.packets,
                   .device_ring_bytes = rail.device_ring.bytes,
                   .device_ring_full = rail.device_ring.full});
  }
  return all;
}

LinkInfo info_of(const engine::LinkState& link_state, Time now) {
  const double rate =
      link_state.stream.estimator.measured() ? link_state.stream.estimator.rate(now) * 1e9 : 0;
  return {.rail = link_state.link->traffic->name,
          .far_end = link_state.link->far_end,
          .suspect = link_state.suspect,
          .bytes_per_second = static_cast<std::uint64_t>(rate),
          .round_trip = link_state.stream.estimator.round_trip()};
}

PeerTraffic traffic_of(const engine::Channel& channel, Time now) {
  const engine::Tally& tally = channel.rma.tally;
  PeerTraffic traffic{.peer = channel.peer,
                      .bytes_sent = channel.bytes_sent,
                      .bytes_received = channel.bytes_received,
                      .writes = tally.succeeded[0],
                      .reads = tally.succeeded[1],
                      .atomics = tally.succeeded[2],
                      .failures = tally.failed,
                      .unfinished = channel.rma.unfinished,
                      .notifications = tally.notifications,
                      .fallbacks = channel.fallbacks};
  channel.links.for_each([&](const engine::LinkState& link_state) {
    if (engine::carries_payload(link_state)) traffic.links.push_back(info_of(link_state, now));
  });
  return traffic;
}

}  // namespace

Path Endpoint::path(Peer to, ConstBytes buffer, const PathOptions& options) {
  if (!runtime::is_valid(buffer)) return {.status = Status::invalid_argument};
  device::Use use;
  const Status status = runtime::examine(*worker_, runtime::just(buffer), options.memory, {}, use,
                                         runtime::Purpose::question);
  if (status != Status::ok) return {.status = status};
  return await_path(*worker_, options.timeout, [&](Engine& engine) {
    return engine::path_of_message(engine, to, buffer, use.placement.get());
  });
}

Path Endpoint::path(Remote remote, Operation operation, std::size_t bytes,
                    const PathOptions& options) {
  if (operation < Operation::write || operation > Operation::atomic || bytes > PTRDIFF_MAX ||
      options.memory > MemoryKind::cuda) {
    return {.status = Status::invalid_argument};
  }
  const auto verb =
      static_cast<wire::Verb>(static_cast<int>(operation) - static_cast<int>(Operation::write));
  const std::uint64_t pieces =
      options.piece_bytes != 0
          ? std::clamp<std::uint64_t>(bytes / options.piece_bytes, 1, memory::max_layered_pieces)
          : 1;
  std::uint64_t asker = 0;
  return await_path(*worker_, options.timeout, [&](Engine& engine) {
    return engine::path_of_rma(engine, remote, verb, bytes, pieces, number_query(engine, asker),
                               options.memory);
  });
}

std::byte* Endpoint::pointer(Remote remote, std::uint64_t at) noexcept {
  std::byte* found = nullptr;
  std::uint64_t asker = 0;
  await_path(*worker_, PathOptions{}.timeout, [&](Engine& engine) {
    return Path{.status =
                    engine::find_pointer(engine, remote, at, number_query(engine, asker), found)};
  });
  return found;
}

std::vector<Event> Endpoint::events() {
  runtime::require_own(worker_->birth());
  const Worker::Guard guard(*worker_);
  return engine::take_events(worker_->engine);
}

Statistics Endpoint::statistics() const {
  runtime::require_own(worker_->birth());
  const Worker::Guard guard(*worker_);
  Statistics statistics{.rails = traffic_by_rail(*worker_)};
  const engine::PeerTable& peers = worker_->engine.peers;
  for (std::uint32_t index = 0; index < peers.slots(); ++index) {
    const engine::PeerRecord& record = peers.at(index);
    if (record.channel && record.standing != engine::Standing::removed) {
      statistics.peers.push_back(traffic_of(*record.channel, worker_->engine.now));
    }
  }
  return statistics;
}

std::vector<RailTraffic> Endpoint::traffic() const {
  runtime::require_own(worker_->birth());
  const Worker::Guard guard(*worker_);
  return traffic_by_rail(*worker_);
}

}  // namespace polyrail
