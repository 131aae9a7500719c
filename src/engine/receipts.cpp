#include "engine/receipts.h"

#include <algorithm>

#include "engine/primary.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

constexpr std::size_t receipts_per_frame = 256;
// For so long after a flight's start or end, every pass reads the clock.
constexpr Duration timing_time = std::chrono::milliseconds(20);

void make_room_for_receipt(Port& port) {
  require(port.receipts.size() <= wire::max_unconfirmed,
          "it asks for receipts that it does not read");
  port.receipts.reserve(std::bit_ceil(port.receipts.size() + 2));  // one may be landing
}

void owe_receipt(Engine& engine, Port& port, const wire::Chunk& chunk) noexcept {
  port.receipts.push_back(chunk);
  port.channel->receipts_due = true;
  engine.stir(*port.channel);
}

// False if the link is busy.
bool send_some_receipts(Engine& engine, Port& port) {
  const std::size_t room =
      (port.link->traits.max_frame - sizeof(wire::Header)) / sizeof(wire::Chunk);
  const auto count =
      static_cast<std::ptrdiff_t>(std::min({port.receipts.size(), receipts_per_frame, room}));
  if (!send_unnumbered(engine, *port.channel, *port.link, wire::Type::receipt, 0,
                       std::as_bytes(std::span(port.receipts).first(count)))) {
    return false;
  }
  port.receipts.erase(port.receipts.begin(), port.receipts.begin() + count);
  return true;
}

}  // namespace

wire::Chunk begin_landing(Engine& engine, Port& port, wire::Chunk chunk) {
  if ((chunk.offset & wire::wants_receipt) == 0) return chunk;
  make_room_for_receipt(port);
  end_landing(engine, port);
  chunk.offset &= ~wire::wants_receipt;
  port.landing = chunk;
  return chunk;
}

void end_landing(Engine& engine, Port& port) noexcept {
  if (const auto chunk = std::exchange(port.landing, std::nullopt))
    owe_receipt(engine, port, *chunk);
}

void on_mark(Engine& engine, Port& port, const wire::Chunk& mark) {
  make_room_for_receipt(port);
  owe_receipt(engine, port, mark);
}

void on_receipt(Engine& engine, Port& port, ConstBytes body) {
  for (; body.size() >= sizeof(wire::Chunk); body = body.subspan(sizeof(wire::Chunk))) {
    require(port.gauge.land(load<wire::Chunk>(body.data()), engine.now),
            "it confirmed a chunk that was not sent");
  }
  engine.timing_until = engine.now + timing_time;
  choose_primary(engine, *port.channel);
  engine.stir(*port.channel);
}

bool send_receipts(Engine& engine, Channel& channel) {
  bool sent = false;
  channel.receipts_due = false;
  channel.ports.for_each([&](Port& port) {
    while (!port.receipts.empty() && send_some_receipts(engine, port)) sent = true;
    channel.receipts_due |= !port.receipts.empty();
  });
  return sent;
}

void launch(Engine& engine, Port& port, const Flight& flight) noexcept {
  port.gauge.launch(flight, engine.now);
  engine.timing_until = engine.now + timing_time;
}

void take_work_from(Port& port) {
  for (Flight& flight : port.gauge.flights) {
    if (flight.covered) continue;
    port.channel->redo.push(flight);
    flight.covered = true;
  }
}

}  // namespace polyrail::engine
