#include "models/sim_link.h"

#include <algorithm>
#include <utility>

#include "models/sim_rail.h"

namespace polyrail::sim {

SimLink::SimLink(SimRail& rail, std::size_t cable, std::shared_ptr<Connection> connection, int side)
    : Link(rail.traits),
      network_(rail.network),
      connection_(std::move(connection)),
      side_(side),
      far_(1 - side),
      rail_(rail),
      opens_at_(network_.now() + (side == 0 ? 2 * connection_->trip() : Duration{})) {
  far_end = "cable " + std::to_string(cable);
  traffic = &rail.traffic[cable];
  route = cable;
  node = connection_->cable().node;
  connection_->ways[side].wake_sender = [this](Time at) { wake(at); };
  connection_->review();
  wake(network_.now());
}

// The memory of unread chunks has gone with the process.
SimLink::~SimLink() {
  if (closed) return;
  std::deque<Packet>& packets = connection_->ways[side_].packets;
  packets.erase(std::ranges::find_if(packets, [](const Packet& p) { return !p.unread.empty(); }),
                packets.end());
  connection_->end(side_);
}

void SimLink::wake(Time at) {
  wake_at = std::min(wake_at, at);
  rail_.wake_at = std::min(rail_.wake_at, at);
}

rail::Sent SimLink::send(ConstBytes frame, bool more) {
  network_.insist(!closed && !opens_at_, "a frame on a link that is not open");
  network_.insist(frame.size() <= traits.max_frame, "a frame that is too long for its link");
  if (!connection_->has_room(side_)) return rail::Sent::busy;
  hold({.length = frame.size(), .bytes = {frame.begin(), frame.end()}});
  if (!more) flush();
  return more ? rail::Sent::held : rail::Sent::left;
}

bool SimLink::send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                         std::uint64_t owner, const rail::Pins& /*pins*/) {
  const std::size_t length = total_bytes(parts);
  network_.insist(!closed && !opens_at_, "a chunk on a link that is not open");
  network_.insist(length != 0 && length <= traits.max_chunk, "a chunk of an impossible length");
  if (!connection_->has_room(side_)) return false;
  hold({.length = length, .chunk = chunk, .unread = {parts.begin(), parts.end()}, .owner = owner});
  return true;
}

void SimLink::hold(Packet packet) {
  connection_->occupy(side_, packet);
  held_.push_back(std::move(packet));
}

void SimLink::flush() {
  for (Packet& packet : held_) connection_->send(side_, std::move(packet));
  held_.clear();
}

void SimLink::withdraw(std::uint64_t owner) noexcept {
  const auto let_go = [&](Packet& packet) {
    if (packet.owner == owner) packet.read();
  };
  std::ranges::for_each(held_, let_go);
  std::ranges::for_each(connection_->ways[side_].packets, let_go);
  if (landing_.owner == owner) landing_.drop();
}

bool SimLink::unplugged() const { return connection_->plug(side_).fault == Fault::unplugged; }

rail::Health SimLink::health(Time /*now*/, bool in_doubt) {
  const Time now = network_.now();
  const Time from = connection_->silent_from(side_);
  if (from <= now && std::exchange(silent_from_, from) != from) first_asked_ = now;
  // The second dial that this takes cannot open while the first link is held up.
  witnessed_ |= in_doubt && !squatted_ && from == never;
  const Duration least = 2 * connection_->cable().delay;
  const Duration queue = std::max(connection_->plug(side_).free_at, now) - now;
  return {.silence = from <= now ? now - first_asked_ : Duration{},
          .round_trip = least + connection_->cable().jitter + queue,
          .least_round_trip = least,
          .no_carrier = unplugged(),
          .drained = held_.empty() && queue == Duration{},
          .endpoint = in_doubt && witnessed_};
}

rail::Link* SimLink::identify(const wire::AddressInfo& /*peer*/, std::uint32_t /*lane*/,
                              bool dial_back) {
  if (!dial_back) return nullptr;
  const auto& ways = connection_->ways;
  return &rail_.add_link(
      route, std::make_shared<Connection>(network_, route, *ways[side_].from, *ways[far_].from), 0);
}

void SimLink::close() noexcept {
  if (std::exchange(closed, true)) return;
  landing_.drop();
  flush();
  for (Packet& packet : connection_->ways[side_].packets) packet.read();
  connection_->end(side_);
}

void SimLink::review(bool retime) {
  connection_->review();
  if (retime) connection_->retime(side_);
  if (unplugged() != no_carrier_) wake(network_.now());
}

bool SimLink::poll(rail::Sink& sink) {
  wake_at = never;
  const bool worked = opens_at_ ? open(sink) : take_arrivals(sink);
  if (!closed) wake(next_event());
  return worked;
}

Time SimLink::next_event() {
  if (opens_at_) return connection_->passable(0, connection_->passable(1, *opens_at_));
  const Way& in = connection_->ways[far_];
  const Time due = half_landed_         ? half_landed_->due
                   : in.packets.empty() ? in.ends_at
                                        : connection_->first(far_)->due;
  // A sender that waits for room looks again when acknowledgements flow once more.
  const Time resumes = connection_->passable(0, connection_->passable(1, {}));
  return std::min(connection_->passable(far_, due), resumes > network_.now() ? resumes : never);
}

bool SimLink::take_arrivals(rail::Sink& sink) {
  if (std::exchange(no_carrier_, unplugged()) != no_carrier_) {
    sink.on_changed(*this);
    return true;
  }
  const bool worked = deliver(sink);
  const Way& in = connection_->ways[far_];
  if (closed || half_landed_ || !in.packets.empty() ||
      connection_->passable(far_, in.ends_at) > network_.now()) {
    return worked;
  }
  return lose(sink, rail::Loss::broken, "sim: the link failed");
}

bool SimLink::open(rail::Sink& sink) {
  if (side_ == 1) {
    opens_at_.reset();
    if (rings != nullptr) wake(network_.now());
    sink.on_opened(*this);
    return true;
  }
  if (unplugged()) return lose(sink, rail::Loss::broken, "sim: no carrier");
  if (next_event() > network_.now()) return false;
  if (connection_->broken()) return lose(sink, rail::Loss::broken, "sim: no route");
  const Host& host = *connection_->ways[1].from;
  SimRail* const listener = host.rails[connection_->cable().kind];
  squatted_ = listener == nullptr && host.squatter;
  if (host.refuses_callers) return lose(sink, rail::Loss::absent, "sim: refused");
  if (listener == nullptr && !squatted_)
    return lose(sink, rail::Loss::absent, "sim: nobody listens");
  if (listener != nullptr) listener->add_link(route, connection_, 1);
  opens_at_.reset();
  if (rings != nullptr) wake(network_.now());
  sink.on_opened(*this);
  return true;
}

bool SimLink::lose(rail::Sink& sink, rail::Loss loss, std::string_view why) {
  sink.on_lost(*this, loss, why);
  close();
  return true;
}

bool SimLink::deliver(rail::Sink& sink) {
  const auto arrived = [&](const Packet& packet) {
    return connection_->passable(far_, packet.due) <= network_.now();
  };
  bool worked = half_landed_ && arrived(*half_landed_);
  if (worked) finish_landing(sink);
  while (!closed && !half_landed_ && !connection_->ways[far_].packets.empty()) {
    const auto next = connection_->first(far_);
    if (!arrived(*next)) break;
    if (!next->chunk && !next->held_up && meets_mishap(next->bytes)) continue;
    Packet packet = connection_->take(far_, next);
    worked = true;
    if (packet.chunk) {
      begin_landing(sink, std::move(packet));
    } else if (!sink.on_frame(*this, packet.bytes)) {
      break;
    }
  }
  return worked;
}

bool SimLink::meets_mishap(ConstBytes frame) {
  if (!network_.trap || connection_->broken()) return false;
  const Mishap mishap = network_.trap(frame);
  if (mishap.severs) connection_->sever();
  if (mishap.stall != Duration{}) connection_->stall(far_, mishap.stall);
  return mishap.severs || mishap.stall != Duration{};
}

void SimLink::begin_landing(rail::Sink& sink, Packet packet) {
  landing_.begin(packet.chunk.value_or(wire::Chunk{}), packet.length);
  sink.on_chunk(*this, landing_);
  if (closed) return;
  if (landing_.is_dropped()) return sink.on_landed(*this, landing_);
  network_.insist(total_bytes(landing_.parts) == packet.length, "a landing of the wrong length");
  const Bytes start = landing_.parts.front();
  std::copy_n(packet.bytes.begin(), std::min(start.size(), packet.length / 2), start.begin());
  half_landed_ = std::move(packet);
  meets_mishap({});
}

void SimLink::finish_landing(rail::Sink& sink) {
  sink.before_landing(*this);
  if (closed) return;
  const Packet packet = std::exchange(half_landed_, std::nullopt).value_or(Packet{});
  if (connection_->broken() && network_.one_in(2)) {
    network_.swallowed += 1 + std::exchange(connection_->ways[far_].packets, {}).size();
    return;
  }
  scatter(landing_.parts, packet.bytes.data());
  sink.on_landed(*this, landing_);
  landing_.drop();
}

}  // namespace polyrail::sim
