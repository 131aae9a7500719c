#include "engine/stream/chunk_acks.h"

#include <algorithm>

#include "engine/core/confine.h"
#include "engine/stream/primary.h"
#include "engine/stream/transmit.h"

namespace polyrail::engine {
namespace {

constexpr std::size_t chunk_acks_per_frame = 256;
// For so long after a chunk has left or been confirmed, every pass reads the clock.
constexpr Duration timing_time = std::chrono::milliseconds(20);

// Returns false if the link is busy.
bool send_some_chunk_acks(Engine& engine, LinkState& link_state) {
  const std::size_t room =
      (link_state.link->traits.max_frame - sizeof(wire::Header)) / sizeof(wire::Chunk);
  const auto count = static_cast<std::ptrdiff_t>(
      std::min({link_state.stream.chunk_acks.size(), chunk_acks_per_frame, room}));
  if (!send_unnumbered(engine, *link_state.channel, *link_state.link, wire::Type::chunk_ack, 0,
                       std::as_bytes(std::span(link_state.stream.chunk_acks).first(count)))) {
    return false;
  }
  link_state.stream.chunk_acks.erase(link_state.stream.chunk_acks.begin(),
                                     link_state.stream.chunk_acks.begin() + count);
  return true;
}

}  // namespace

void owe_chunk_ack(Engine& engine, LinkState& link_state, const wire::Chunk& chunk) {
  require(link_state.stream.chunk_acks.size() <= wire::max_unconfirmed,
          "it asks for chunk acks that it does not read");
  link_state.stream.chunk_acks.push_back(chunk);
  link_state.channel->stream.chunk_acks_due = true;
  engine.schedule(*link_state.channel);
}

void on_chunk_ack(Engine& engine, LinkState& link_state, ConstBytes body) {
  for (; body.size() >= sizeof(wire::Chunk); body = body.subspan(sizeof(wire::Chunk))) {
    require(link_state.stream.estimator.land(load<wire::Chunk>(body.data()), engine.now),
            "it confirmed a chunk that was not sent");
  }
  engine.stream.timing_until = engine.now + timing_time;
  choose_primary(engine, *link_state.channel);
  engine.schedule(*link_state.channel);
}

bool send_chunk_acks(Engine& engine, Channel& channel) {
  bool sent = false;
  channel.stream.chunk_acks_due = false;
  channel.links.for_each([&](LinkState& link_state) {
    while (!link_state.stream.chunk_acks.empty() && send_some_chunk_acks(engine, link_state))
      sent = true;
    channel.stream.chunk_acks_due |= !link_state.stream.chunk_acks.empty();
  });
  return sent;
}

void launch(Engine& engine, LinkState& link_state, const InflightChunk& inflight) noexcept {
  link_state.stream.estimator.launch(inflight, engine.now);
  engine.stream.timing_until = engine.now + timing_time;
}

void take_work_from(LinkState& link_state) {
  for (InflightChunk& inflight : link_state.stream.estimator.inflight()) {
    if (!inflight.covered) redo_chunk(*link_state.channel, inflight);
  }
}

void redo_chunk(Channel& channel, InflightChunk& inflight) {
  channel.stream.redo.push(inflight);
  inflight.covered = true;
}

void count_redone(Channel& channel, std::size_t length) noexcept {
  InflightChunk& first = channel.stream.redo.front();
  first.chunk.offset += length;
  first.length -= length;
  if (first.length == 0) channel.stream.redo.pop();
}

}  // namespace polyrail::engine
