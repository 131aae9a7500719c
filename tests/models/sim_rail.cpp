#include "models/sim_rail.h"

#include <algorithm>
#include <string>
#include <utility>

namespace polyrail::sim {
namespace {

constexpr std::uint32_t first_lane = 16;

}  // namespace

SimRail::SimRail(Network& given, std::uint64_t identity, std::size_t kind)
    : network(given), host_(given.host(identity)), kind_(kind) {
  for (std::size_t cable = 0; cable < network.cables(); ++cable) {
    if (network.fabric.cables[cable].kind != kind) continue;
    traffic[cable].name = "sim:" + std::to_string(cable);
  }
  host_.rails[kind] = this;
}

SimRail::~SimRail() { host_.rails[kind_] = nullptr; }

rail::Traits SimRail::traits() const {
  const Kind& kind = network.fabric.kinds[kind_];
  return {.max_frame = kind.max_frame, .max_chunk = kind.max_chunk};
}

std::vector<rail::Lane> SimRail::lane_for_each_cable(std::uint32_t first) const {
  std::vector<rail::Lane> all;
  all.reserve(traffic.size());
  for (const auto& [cable, counts] : traffic) {
    all.push_back(
        {.id = first + static_cast<std::uint32_t>(cable), .tier = rail::lanes::network.tier});
  }
  return all;
}

std::vector<rail::Lane> SimRail::lanes(const wire::AddressInfo& /*peer*/) const {
  if (!network.fabric.pairing) return lane_for_each_cable(first_lane);
  if (kind_ != 0) return {};
  return {rail::lanes::network};
}

std::vector<rail::Lane> SimRail::pairs(const wire::AddressInfo& /*peer*/) {
  if (!network.fabric.pairing || network.cables() == 1) return {};
  return lane_for_each_cable(rail::lanes::first_pair);
}

SimLink& SimRail::add_link(std::size_t cable, std::shared_ptr<Connection> connection, int side) {
  return *links_.emplace_back(std::make_unique<SimLink>(*this, cable, std::move(connection), side));
}

std::vector<rail::Link*> SimRail::connect(const wire::AddressInfo& peer, rail::Lane lane) {
  const std::uint32_t first = network.fabric.pairing ? rail::lanes::first_pair : first_lane;
  std::vector<rail::Link*> rivals;
  for (const auto& [cable, counts] : traffic) {
    if (lane.id != rail::lanes::network.id && lane.id != first + cable) continue;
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
