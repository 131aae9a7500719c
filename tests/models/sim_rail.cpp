#include "models/sim_rail.h"

#include <algorithm>
#include <string>
#include <utility>

#include "models/sim_ring_link.h"

namespace polyrail::sim {
namespace {

constexpr rail::Lane any_route{.id = rail::lane_id(rail::Role::any_route, 'x')};

std::uint32_t lane_of(const Fabric& fabric, std::size_t cable) {
  return rail::lane_id(fabric.pairing ? rail::Role::pair : rail::Role::fixed, 'x', cable);
}

}  // namespace

SimRail::SimRail(Network& given, std::uint64_t identity, std::size_t kind)
    : Rail({.max_frame = given.fabric.kinds[kind].max_frame,
            .max_chunk = given.fabric.kinds[kind].max_chunk,
            .max_push = given.fabric.kinds[kind].max_push,
            .lossless = given.fabric.kinds[kind].rings,
            .low_latency = given.fabric.kinds[kind].low_latency}),
      network(given),
      host_(given.host(identity)),
      kind_(kind) {
  for (std::size_t cable = 0; cable < network.cables(); ++cable) {
    if (network.fabric.cables[cable].kind != kind) continue;
    traffic[cable].name = "sim:" + std::to_string(cable);
  }
  host_.rails[kind] = this;
}

SimRail::~SimRail() { host_.rails[kind_] = nullptr; }

std::vector<rail::Lane> SimRail::lanes(const wire::AddressInfo& /*peer*/, bool with_pairs) const {
  const bool pairing = network.fabric.pairing;
  std::vector<rail::Lane> all;
  if (pairing && kind_ == 0) all.push_back(any_route);
  if (pairing && (!with_pairs || network.cables() == 1)) return all;
  for (const auto& [cable, counts] : traffic) all.push_back({.id = lane_of(network.fabric, cable)});
  return all;
}

SimLink& SimRail::add_link(std::size_t cable, std::shared_ptr<Connection> connection, int side) {
  if (traits.lossless)
    return *links_.emplace_back(std::make_unique<SimRingLink>(*this, cable, connection, side));
  return *links_.emplace_back(std::make_unique<SimLink>(*this, cable, std::move(connection), side));
}

std::vector<rail::Link*> SimRail::connect(const wire::AddressInfo& peer, rail::Lane lane) {
  std::vector<rail::Link*> rivals;
  for (const auto& [cable, counts] : traffic) {
    if (lane.id != any_route.id && lane.id != lane_of(network.fabric, cable)) continue;
    Host& far = network.host(peer.identity);
    rivals.push_back(&add_link(cable, std::make_shared<Connection>(network, cable, host_, far), 0));
  }
  network.insist(!rivals.empty(), "a lane of another rail was dialled");
  return rivals;
}

bool SimRail::poll(rail::Sink& sink) {
  std::erase_if(links_, [](const auto& link) { return link->closed; });
  if (wake_at > network.now()) return false;
  wake_at = never;
  bool worked = false;
  // NOLINTNEXTLINE(modernize-loop-convert): the sink may add links
  for (std::size_t i = 0; i < links_.size(); ++i) {
    SimLink& link = *links_[i];
    if (!link.closed && link.wake_at <= network.now()) worked |= link.poll(sink);
    if (!link.closed) wake_at = std::min(wake_at, link.wake_at);
  }
  return worked;
}

void SimRail::flush() {
  for (const auto& link : links_) link->flush();
}

void SimRail::review(std::size_t cable, bool retime) {
  for (const auto& link : links_) {
    if (!link->closed && link->route == cable) link->review(retime);
  }
}

std::size_t SimRail::open_links() const {
  return std::ranges::count_if(links_,
                               [](const auto& link) { return link->attachment && !link->closed; });
}

}  // namespace polyrail::sim
