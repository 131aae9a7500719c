#include "models/sim_connection.h"

#include <algorithm>
#include <utility>

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

bool stops(Fault fault, Fault one_way) {
  return fault == Fault::silent || fault == Fault::unplugged || fault == one_way;
}

}  // namespace

void Packet::read() {
  if (unread.empty()) return;
  bytes.resize(length);
  gather(bytes.data(), unread);
  unread.clear();
}

Connection::Connection(Network& network, std::size_t cable, Host& dialler, Host& listener)
    : network_(network), cable_(cable) {
  ways[0].from = &dialler;
  ways[1].from = &listener;
}

void Connection::wake(int side, Time at) const {
  if (ways[side].wake_sender) ways[side].wake_sender(at);
}

Duration Connection::trip() { return cable().delay + network_.within(cable().jitter); }

Time Connection::passable(int side, Time due) const {
  return ways[side].blocked ? never : std::max(due, ways[side].resumes_at);
}

bool Connection::impaired() const {
  return broken_ || std::max(passable(0, {}), passable(1, {})) > network_.now();
}

void Connection::begin_impairment() {
  const bool afresh = !impaired();
  for (Way& way : ways) {
    for (Packet& packet : way.packets) packet.held_up = true;
    if (afresh) way.unanswered_from = network_.now() + (way.packets.empty() ? keepalive : 0s);
  }
}

Time Connection::silent_from(int side) const {
  return impaired() ? ways[side].unanswered_from : never;
}

void Connection::review() {
  if (plug(0).fault == Fault::severed || plug(1).fault == Fault::severed) sever();
  for (const int side : {0, 1}) {
    Way& way = ways[side];
    const bool blocked =
        stops(plug(side).fault, Fault::mute) || stops(plug(1 - side).fault, Fault::deaf);
    if (blocked == way.blocked) continue;
    if (blocked) begin_impairment();
    way.blocked = blocked;
    // The transport finds out with its next retry.
    if (!blocked) resume(side, network_.within(network_.one_of<Duration>({1ms, 200ms})));
  }
}

void Connection::stall(int side, Duration time) {
  begin_impairment();
  resume(side, time);
}

void Connection::resume(int side, Duration after) {
  Way& way = ways[side];
  way.resumes_at = std::max(way.resumes_at, network_.now() + after);
  for (const int each : {0, 1}) wake(each, way.resumes_at);
}

void Connection::sever() {
  if (broken_) return;
  begin_impairment();
  broken_ = true;
  for (const int side : {0, 1}) {
    Way& way = ways[side];
    bool gap = false;
    network_.swallowed += std::erase_if(way.packets, [&](const Packet&) {
      return gap = (gap && kind().ordered) || !network_.one_in(3);
    });
    // The two ends learn of it at different times.
    const Duration ignorance = network_.within(network_.one_of<Duration>({0ms, 0ms, 1ms, 150ms}));
    way.ends_at = std::min(way.ends_at, network_.now() + cable().delay + ignorance);
    wake(1 - side, network_.now());
  }
}

bool Connection::has_room(int side) {
  Way& way = ways[side];
  const auto fits = [&] {
    return way.load_packets < kind().max_packets && way.load_bytes < kind().max_bytes;
  };
  if (!fits() && !impaired()) {
    way.load_packets -= std::exchange(way.taken_packets, 0);
    way.load_bytes -= std::exchange(way.taken_bytes, 0);
  }
  way.wants_room |= !fits();
  return fits();
}

void Connection::occupy(int side, const Packet& packet) {
  ++ways[side].load_packets;
  ways[side].load_bytes += packet.length;
}

void Connection::schedule(int side, Packet& packet) {
  Time& free_at = plug(side).free_at;
  free_at = std::max(free_at, network_.now()) +
            Duration(packet.length * std::nano::den / cable().bytes_per_second);
  packet.due = free_at + trip();
}

void Connection::retime(int side) {
  for (Packet& packet : ways[side].packets) {
    if (packet.due > network_.now()) schedule(side, packet);
  }
  wake(1 - side, network_.now());
}

void Connection::send(int side, Packet packet) {
  Way& way = ways[side];
  packet.held_up = impaired();
  if (packet.held_up) way.unanswered_from = std::min(way.unanswered_from, network_.now());
  if (broken_) {
    ++network_.swallowed;
    return;
  }
  schedule(side, packet);
  wake(1 - side, passable(side, packet.due));
  way.packets.push_back(std::move(packet));
}

void Connection::end(int side) {
  Way& way = ways[side];
  way.wake_sender = nullptr;
  way.ends_at = std::min(way.ends_at, network_.now() + trip());
  wake(1 - side, way.ends_at);
}

std::deque<Packet>::iterator Connection::first(int side) {
  std::deque<Packet>& packets = ways[side].packets;
  return kind().ordered ? packets.begin() : std::ranges::min_element(packets, {}, &Packet::due);
}

Packet Connection::take(int side, const std::deque<Packet>::iterator& packet) {
  Way& way = ways[side];
  if (packet != way.packets.begin()) ++network_.overtakes;
  if (packet->held_up && !way.wake_sender) ++network_.late;
  Packet taken = std::move(*packet);
  way.packets.erase(packet);
  ++way.taken_packets;
  way.taken_bytes += taken.length;
  if (std::exchange(way.wants_room, false)) wake(side, network_.now());
  taken.read();
  return taken;
}

}  // namespace polyrail::sim
