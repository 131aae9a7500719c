// Takes what the rails deliver: puts numbered frames in order, once each, and hands every frame
// to the file whose job it is.
#include "engine/bulk.h"
#include "engine/calling.h"
#include "engine/direct.h"
#include "engine/ending.h"
#include "engine/engine.h"
#include "engine/express.h"
#include "engine/gaps.h"
#include "engine/gpu_mapping.h"
#include "engine/guard.h"
#include "engine/handshake.h"
#include "engine/liveness.h"
#include "engine/one_sided_frames.h"
#include "engine/receipts.h"
#include "engine/receiving.h"
#include "engine/recovery.h"
#include "engine/rendezvous.h"
#include "engine/sending.h"
#include "engine/stashing.h"
#include "engine/strangers.h"
#include "engine/write_lease.h"

namespace polyrail::engine {
namespace {

using wire::Type;

// The key that may follow the body of an envelope, a share or a pull.
template <typename Body>
wire::RailKey read_key(ConstBytes body) {
  const bool has_one = body.size() >= sizeof(Body) + sizeof(wire::RailKey);
  return has_one ? load<wire::RailKey>(&body[sizeof(Body)]) : wire::RailKey{};
}

[[gnu::noinline]] void take_other(Engine& engine, Channel& channel, const wire::Header& header,
                                  ConstBytes body) {
  switch (header.type) {
    case Type::envelope:
      return on_envelope(engine, channel, header.flags, read_body<wire::Envelope>(body),
                         read_key<wire::Envelope>(body));
    case Type::pull:
      return on_pull(engine, channel, read_body<wire::Pull>(body), read_key<wire::Pull>(body));
    case Type::share:
      return on_share(engine, channel, read_body<wire::Share>(body), read_key<wire::Share>(body));
    case Type::done:
      return on_done(engine, channel, read_body<wire::Done>(body));
    case Type::withdraw:
      return on_withdraw(engine, channel, read_body<wire::Withdraw>(body));
    case Type::fence:
      return on_fence(engine, channel, read_body<wire::Fence>(body));
    case Type::payload: {
      const auto send = read_body<std::uint64_t>(body);
      return on_payload(engine, channel, send, body.subspan(sizeof send));
    }
    case Type::parting:
      return on_parting(engine, channel);
    case Type::restart:
      return on_restart(engine, channel);
    case Type::restarted:
      return on_restarted(engine, channel);
    case Type::want:
      return on_want(engine, channel, read_body<wire::Want>(body));
    case Type::grant: {
      const auto grant = read_body<wire::Grant>(body);
      return on_grant(engine, channel, grant, body.subspan(sizeof grant));
    }
    default:
      return take_one_sided(engine, channel, header.type, body);
  }
}

void take(Engine& engine, Channel& channel, const wire::Header& header, ConstBytes frame,
          rail::Traffic& traffic) {
  ++channel.next_in;
  const ConstBytes body = frame.subspan(sizeof header);
  if (header.type == Type::eager) {
    const std::size_t bytes = on_eager(engine, channel, header.flags, body);
    traffic.received += bytes;
    channel.bytes_received += bytes;
  } else {
    take_other(engine, channel, header, body);
  }
}

void owe_ack(Engine& engine, Channel& channel, std::size_t bytes) {
  channel.unacked_bytes += bytes;
  if (channel.unacked_bytes >= ack_after_bytes) {
    channel.ack_due = true;
    engine.stir(channel);
  } else if (channel.ack_at == never) {
    channel.ack_at = engine.now + ack_delay;
    engine.wake(channel, channel.ack_at);
  }
}

[[gnu::noinline]] void take_early_frames(Engine& engine, Channel& channel) {
  while (!channel.ended) {
    const auto node = channel.early.extract(channel.next_in);
    if (node.empty()) return;
    const EarlyFrame& early = node.mapped();
    channel.early_bytes -= early.bytes.size();
    // Whatever has been sent since it arrived could not acknowledge it.
    owe_ack(engine, channel, early.bytes.size());
    take(engine, channel, load<wire::Header>(early.bytes.data()), early.bytes, *early.traffic);
  }
}

// A frame that is behind, or held already, is a repeat.
[[gnu::noinline]] void hold(Channel& channel, std::uint32_t sequence, ConstBytes frame,
                            rail::Traffic& traffic) {
  const auto ahead = static_cast<std::int32_t>(sequence - channel.next_in);
  if (ahead < 0 || channel.early.contains(sequence)) return;
  channel.early_bytes += frame.size();
  require(ahead < std::int64_t{wire::window_frames} && channel.early_bytes <= wire::window_bytes,
          "it sent beyond the window");
  channel.early.emplace(sequence, EarlyFrame{{frame.begin(), frame.end()}, &traffic});
}

[[gnu::noinline]] void take_unnumbered(Engine& engine, Port& port, const wire::Header& header,
                                       ConstBytes body) {
  Channel& channel = *port.channel;
  if (header.type == Type::mark) return on_mark(engine, port, read_body<wire::Chunk>(body));
  if (header.type == Type::receipt) return on_receipt(engine, port, body);
  if (header.type == Type::call) return on_call(engine, channel, body);
  if (header.type == Type::reply) return on_reply(channel, body);
  if (header.type == Type::lease) return on_lease(engine, channel, read_body<wire::Lease>(body));
  if (header.type == Type::clock) return on_clock(engine, channel, read_body<wire::Clock>(body));
  if (header.type == Type::goodbye) {
    end_channel(engine, channel, Status::peer_closed, "it closed its endpoint, or removed ours");
    return;
  }
  require(header.type == Type::ack, "it sent a frame of an unexpected type");
  channel.ack_due |= (header.flags & wire::flag::ack_now) != 0;
  if (channel.ack_due || !channel.unsent_payloads.empty()) engine.stir(channel);
}

void take_frame(Engine& engine, rail::Link& link, ConstBytes frame) {
  require(frame.size() >= sizeof(wire::Header), "it sent a frame that is shorter than a header");
  const auto header = load<wire::Header>(frame.data());
  Port& port = port_of(link);
  if (port.stage != Port::Stage::up) [[unlikely]] {
    if (port.stage != Port::Stage::welcomed) {
      on_greeting(engine, port, header.type, frame.subspan(sizeof header));
      return;
    }
    bring_up(engine, port);
  }
  Channel& channel = *port.channel;
  channel.send_credit.restore(header.credit);
  if (!channel.retention.empty()) channel.retention.acknowledge(header.ack);
  if (!wire::is_numbered(header.type)) [[unlikely]] {
    take_unnumbered(engine, port, header, frame.subspan(sizeof header));
    return;
  }
  require(!port.control, "it sent a numbered frame on the control connection");
  if ((header.flags & wire::flag::retained) != 0) owe_ack(engine, channel, frame.size());
  if (header.sequence != channel.next_in) [[unlikely]] {
    hold(channel, header.sequence, frame, *link.traffic);
    return;
  }
  take(engine, channel, header, frame, *link.traffic);
  if (!channel.early.empty()) [[unlikely]]
    take_early_frames(engine, channel);
}

Port& port_for_payload(Engine& engine, rail::Link& link) {
  Port& port = port_of(link);
  if (port.stage == Port::Stage::welcomed) bring_up(engine, port);
  require(carries_payload(port), "it sent payload before the handshake");
  return port;
}

wire::Chunk without_flag(const wire::Chunk& chunk) noexcept {
  return {.receive = chunk.receive, .offset = chunk.offset & ~wire::wants_receipt};
}

// Only a link that has proved itself may take its peer down with it.
[[gnu::noinline]] void fail_link(Engine& engine, rail::Link& link, Status status,
                                 std::string_view why) noexcept {
  if (!link.attachment) {
    link.close();
    return;
  }
  Port& port = port_of(link);
  if (port.channel == nullptr) {
    drop_stranger(engine, port, why);
  } else if (port.stage < Port::Stage::welcomed) {
    guarded(engine, *port.channel, [&] { lose_link(engine, port, rail::Loss::broken, why); });
  } else {
    end_channel(engine, *port.channel, status, why);
  }
}

template <typename Work>
void guarded(Engine& engine, rail::Link& link, Work work) noexcept {
  attempt(work, [&](Status status, const char* why) { fail_link(engine, link, status, why); });
}

[[gnu::noinline]] bool take_any_frame(Engine& engine, rail::Link& link, ConstBytes frame) noexcept {
  guarded(engine, link, [&] { take_frame(engine, link, frame); });
  make_way(engine);
  return engine.appetite > 0;
}

[[gnu::noinline]] bool arrive_at_length(Engine& engine, Channel& channel,
                                        rail::RingReader& reader) noexcept {
  return express::arrive<express::Frames::any>(engine, channel, reader);
}

}  // namespace

void Engine::on_accepted(rail::Link& link) {
  guarded(*this, link, [&] { admit_stranger(*this, link); });
}

void Engine::on_connected(rail::Link& link) {
  guarded(*this, link, [&] {
    if (note_open_route(port_of(link))) greet(*this, port_of(link));
  });
}

[[gnu::flatten]] bool Engine::on_frame(rail::Link& link, ConstBytes frame) {
  return express::arrive_retained(*this, link, frame) ? appetite > 0
                                                      : take_any_frame(*this, link, frame);
}

bool Engine::on_ring(rail::Link& link, rail::RingReader& reader) noexcept {
  Channel* const channel = express::open_channel(*this, link);
  return channel != nullptr &&
         (express::arrive<express::Frames::short_only>(*this, *channel, reader) ||
          arrive_at_length(*this, *channel, reader));
}

void Engine::on_chunk(rail::Link& link, const wire::Chunk& chunk, std::size_t length,
                      rail::Landing& landing) {
  guarded(*this, link, [&] {
    Port& port = port_for_payload(*this, link);
    place_chunk(*this, port, begin_landing(*this, port, chunk), length, landing);
    if (landing.parts.empty()) end_landing(*this, port);
  });
}

void Engine::before_landing(rail::Link& link) {
  Channel* const channel = port_of(link).channel;
  if (channel != nullptr && !channel->one_sided.serving.empty()) may_writes_land(*this, *channel);
}

void Engine::on_fault(rail::Link& link, std::uint64_t owner) {
  Op* const op = ops.find(owner);
  if (op != nullptr && op->channel == port_of(link).channel && is_in_chunks(*op))
    fail_transfer(*this, *op, Status::bad_address);
}

void Engine::on_landed(rail::Link& link, const wire::Chunk& chunk, std::size_t length) {
  end_landing(*this, port_of(link));
  guarded(*this, link, [&] { count_chunk(*this, port_of(link), without_flag(chunk), length); });
}

void Engine::on_lent(rail::Link& link, const wire::Chunk& chunk, std::size_t length,
                     rail::Landing& landing) {
  guarded(*this, link, [&] {
    place_lent_chunk(*this, port_for_payload(*this, link), without_flag(chunk), length, landing);
  });
}

void Engine::on_fetched(rail::Link& link, const wire::Chunk& chunk, std::size_t length,
                        const rail::Landing& landing) {
  guarded(*this, link, [&] {
    Port& port = port_of(link);
    if ((chunk.offset & wire::wants_receipt) != 0) on_mark(*this, port, without_flag(chunk));
    if (!landing.parts.empty())
      count_fetched_chunk(*this, port, without_flag(chunk), length, landing);
  });
}

void Engine::on_changed(rail::Link& link) {
  if (!link.attachment || port_of(link).channel == nullptr) return;
  request_tending(*this, *port_of(link).channel);
}

void Engine::on_lost(rail::Link& link, rail::Loss loss, std::string_view why) {
  Port& port = port_of(link);
  if (loss == rail::Loss::malformed || port.channel == nullptr) {
    fail_link(*this, link, Status::protocol_error, why);
  } else {
    engine::guarded(*this, *port.channel, [&] { lose_link(*this, port, loss, why); });
  }
}

}  // namespace polyrail::engine
