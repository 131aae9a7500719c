#include "engine/dispatch.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/gpu_mapping.h"
#include "engine/bulk/push.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"
#include "engine/rma/dispatch.h"
#include "engine/rma/request.h"
#include "engine/rma/target.h"
#include "engine/rma/write_lease.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/sequence.h"
#include "engine/tag/blocked.h"
#include "engine/tag/delivery.h"
#include "engine/tag/direct.h"
#include "engine/tag/kept.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/restart.h"
#include "engine/tag/send.h"
#include "engine/tag/stash.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/handshake.h"
#include "engine/wireup/liveness.h"
#include "engine/wireup/qp_exchange.h"
#include "engine/wireup/recovery.h"

namespace polyrail::engine {
namespace {

using wire::Type;

// Reads the key that may follow the body of an RTS, a share or a CTS.
template <typename Body>
wire::RailKey read_key(ConstBytes body) {
  const bool has_one = body.size() >= sizeof(Body) + sizeof(wire::RailKey);
  return has_one ? load<wire::RailKey>(&body[sizeof(Body)]) : wire::RailKey{};
}

// Whatever has not landed, the peer sends again by itself if it knows what that is.
void take_link_closed(Engine& engine, Channel& channel, const wire::LinkClosed& closed) {
  on_link_closed(engine, channel, closed);
  if (channel.ended || closed.resends != 0) return;
  pull_messages_again(engine, channel);
  pull_writes_again(engine, channel);
  repeat_reads(engine, channel);
}

[[gnu::noinline]] void take_other(Engine& engine, Channel& channel, wire::Header header,
                                  ConstBytes body) {
  switch (header.type) {
    case Type::rts:
      return on_rts(engine, channel, header.flags, read_body<wire::Rts>(body),
                    read_key<wire::Rts>(body));
    case Type::cts: {
      const auto request = read_body<wire::Cts>(body);
      on_cts_for_write(engine, channel, request);
      return on_cts_for_send(engine, channel, request, read_key<wire::Cts>(body));
    }
    case Type::share:
      return on_share(engine, channel, read_body<wire::Share>(body), read_key<wire::Share>(body));
    case Type::fin:
      return on_fin(engine, channel, read_body<wire::Fin>(body));
    case Type::cancel:
      return on_cancel(engine, channel, read_body<wire::Cancel>(body));
    case Type::link_closed:
      return take_link_closed(engine, channel, read_body<wire::LinkClosed>(body));
    case Type::payload: {
      const auto send = read_body<std::uint64_t>(body);
      return on_payload(engine, channel, send, body.subspan(sizeof send));
    }
    case Type::push:
      return on_push(channel, read_body<wire::Push>(body));
    case Type::push_end:
      return on_push_end(engine, channel, read_body<wire::PushEnd>(body));
    case Type::push_dropped:
      return on_push_dropped(engine, channel, read_body<wire::PushDropped>(body));
    case Type::overdraft:
      return on_overdraft(engine, channel, read_body<wire::Overdraft>(body));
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

[[gnu::always_inline]] inline void take(Engine& engine, Channel& channel, wire::Header header,
                                        ConstBytes frame, rail::Traffic& traffic) {
  const ConstBytes body = frame.subspan(sizeof header);
  if (header.type == Type::ask || header.type == Type::answer)
    return take_one_sided(engine, channel, header.type, body);
  if (header.type != Type::eager) return take_other(engine, channel, header, body);
  deliver_eager(engine, channel, header.flags, body, traffic);
}

[[gnu::noinline]] void take_early_frames(Engine& engine, Channel& channel) {
  while (!channel.ended) {
    const std::optional<EarlyFrame> early = take_early_frame(engine, channel);
    if (!early) return;
    take(engine, channel, wire::load_header(early->bytes.data()), early->bytes, *early->traffic);
  }
}

[[gnu::noinline]] void take_unnumbered(Engine& engine, LinkState& link_state, wire::Header header,
                                       ConstBytes body) {
  Channel& channel = *link_state.channel;
  if (header.type == Type::probe)
    return owe_chunk_ack(engine, link_state, read_body<wire::Chunk>(body));
  if (header.type == Type::chunk_ack) return on_chunk_ack(engine, link_state, body);
  if (header.type == Type::qp_request) return on_qp_request(engine, channel, body);
  if (header.type == Type::qp_reply) return on_qp_reply(channel, body);
  if (header.type == Type::lease) return on_lease(engine, channel, read_body<wire::Lease>(body));
  if (header.type == Type::clock) return on_clock(engine, channel, read_body<wire::Clock>(body));
  if (header.type == Type::goodbye) {
    channel.dropped_ours = (header.flags & wire::flag::dropped) != 0;
    end_channel(engine, channel, Status::peer_closed, "it closed its endpoint, or removed ours");
    return;
  }
  require(header.type == Type::ack, "it sent a frame of an unexpected type");
  if ((header.flags & wire::flag::ack_now) != 0) request_ack(engine, channel);
  if (!channel.tag.unsent_payloads.empty()) engine.schedule(channel);
}

[[gnu::always_inline]] inline void take_frame(Engine& engine, rail::Link& link, ConstBytes frame) {
  require(frame.size() >= sizeof(wire::Header), "it sent a frame that is shorter than a header");
  const wire::Header header = wire::load_header(frame.data());
  LinkState& link_state = state_of(link);
  if (link_state.stage != LinkState::Stage::up) [[unlikely]] {
    if (link_state.stage != LinkState::Stage::welcomed) {
      on_greeting(engine, link_state, header.type, frame.subspan(sizeof header));
      return;
    }
    bring_up(engine, link_state);
  }
  Channel& channel = *link_state.channel;
  take_header(channel, header);
  if (!wire::is_numbered(header.type)) [[unlikely]] {
    take_unnumbered(engine, link_state, header, frame.subspan(sizeof header));
    return;
  }
  require(!link_state.control, "it sent a numbered frame on the control connection");
  if (!is_next_frame(engine, channel, header, frame, *link.traffic)) return;
  take(engine, channel, header, frame, *link.traffic);
  if (!channel.stream.early.empty()) [[unlikely]]
    take_early_frames(engine, channel);
}

// Any frame after our welcome shows that the peer has had that.
LinkState& link_for_payload(Engine& engine, rail::Link& link) {
  LinkState& link_state = state_of(link);
  if (link_state.stage == LinkState::Stage::welcomed) bring_up(engine, link_state);
  require(carries_payload(link_state), "it sent payload before the handshake");
  return link_state;
}

// Only a link that has proved itself may take its peer down with it.
[[gnu::noinline]] void fail_link(Engine& engine, rail::Link& link, Status status,
                                 std::string_view why) noexcept {
  if (!link.attachment) {
    link.close();
    return;
  }
  LinkState& link_state = state_of(link);
  if (link_state.channel == nullptr) {
    drop_stranger(engine, link_state, why);
  } else if (link_state.stage < LinkState::Stage::welcomed) {
    confined(engine, *link_state.channel,
             [&] { lose_link(engine, link_state, rail::Loss::broken, why); });
  } else {
    end_channel(engine, *link_state.channel, status, why);
  }
}

template <typename Work>
[[gnu::always_inline]] inline void confined(Engine& engine, rail::Link& link, Work work) noexcept {
  attempt(work, [&](Status status, const char* why) { fail_link(engine, link, status, why); });
}

[[gnu::noinline]] bool take_any_frame(Engine& engine, rail::Link& link, ConstBytes frame) noexcept {
  confined(engine, link, [&]() __attribute__((always_inline)) { take_frame(engine, link, frame); });
  make_way(engine);
  return engine.budget > 0;
}

[[gnu::always_inline]] inline bool take_next_message(Engine& engine, rail::Link& link,
                                                     std::uint8_t flags, ConstBytes body) noexcept {
  Channel& channel = *state_of(link).channel;
  advance_sequence(channel);
  return deliver_eager(engine, channel, flags, body, *link.traffic);
}

// A message may be the first sign that the peer has had our welcome.
[[gnu::noinline]] bool take_first_message(Engine& engine, rail::Link& link, std::uint8_t flags,
                                          ConstBytes body) noexcept {
  confined(engine, link, [&] {
    link_for_payload(engine, link);
    take_next_message(engine, link, flags, body);
  });
  return engine.budget > 0;
}

[[gnu::always_inline]] inline bool take_message(Engine& engine, rail::Link& link,
                                                std::uint8_t flags, ConstBytes body) noexcept {
  if (state_of(link).stage != LinkState::Stage::up) [[unlikely]]
    return take_first_message(engine, link, flags, body);
  return take_next_message(engine, link, flags, body);
}

[[gnu::noinline]] bool take_record(Engine& engine, rail::Rings& rings,
                                   const rail::RingReader::Record& record) noexcept {
  Dispatch sink(engine);
  bool more = false;
  confined(engine, *rings.link, [&] { more = rings.take_record(sink, record); });
  return more;
}

}  // namespace

// A link that we dialled has had its attachment since then.
void Dispatch::on_opened(rail::Link& link) {
  confined(engine_, link, [&] {
    if (!link.attachment) return admit_stranger(engine_, link);
    if (note_open_route(state_of(link))) greet(engine_, state_of(link));
  });
}

// A message that needs nothing of take_frame() but to be counted goes on as one from a ring does.
bool Dispatch::on_frame(rail::Link& link, ConstBytes frame) {
  Engine& engine = engine_;
  if (frame.size() < sizeof(wire::Header) || !carries_payload(state_of(link))) [[unlikely]]
    return take_any_frame(engine, link, frame);
  Channel& channel = *state_of(link).channel;
  wire::Header header = wire::load_header(frame.data());
  if (!is_next_message(channel, header, frame.size())) [[unlikely]]
    return take_any_frame(engine, link, frame);
  count_unacked(channel, frame.size());
  take_header(channel, header);
  return take_next_message(engine, link, header.flags, frame.subspan(sizeof header));
}

bool Dispatch::on_message(rail::Link& link, std::uint8_t flags, ConstBytes body) {
  return take_message(engine_, link, flags, body);
}

void read_ring(Engine& engine, rail::Rings& rings, std::uint64_t word) noexcept {
  rail::read_ring(
      rings, word,
      [&](std::uint8_t flags, ConstBytes body)
          __attribute__((always_inline)) { return take_message(engine, *rings.link, flags, body); },
      [&](const rail::RingReader::Record& record) {
        if (!rail::Rings::is_frame(record)) return take_record(engine, rings, record);
        rings.reader.fetch_body(record);
        return take_any_frame(engine, *rings.link, {record.body, record.length});
      });
}

void Dispatch::on_chunk(rail::Link& link, rail::Landing& landing) {
  confined(engine_, link, [&] {
    const LinkState& link_state = link_for_payload(engine_, link);
    if (begins_untaken_push(*link_state.channel, landing.chunk))
      keep_push(engine_, *link_state.channel);
    place_chunk(engine_, link_state, landing);
  });
}

void Dispatch::before_landing(rail::Link& link) {
  Channel* const channel = state_of(link).channel;
  if (channel != nullptr && !channel->rma.serving.empty()) may_writes_land(engine_, *channel);
}

void Dispatch::on_fault(rail::Link& link, std::uint64_t owner) {
  Op* const op = engine_.ops.find(owner);
  if (op != nullptr && op->channel == state_of(link).channel && is_in_chunks(*op))
    op->protocol->fail(engine_, *op, Status::bad_address);
}

void Dispatch::on_landed(rail::Link& link, const rail::Landing& landing) {
  if (!carries_payload(state_of(link))) return;
  confined(engine_, link, [&] { count_chunk(engine_, state_of(link), landing); });
}

void Dispatch::on_changed(rail::Link& link) {
  if (!link.attachment || state_of(link).channel == nullptr) return;
  engine_.request_health_check(*state_of(link).channel);
}

void Dispatch::on_lost(rail::Link& link, rail::Loss loss, std::string_view why) {
  LinkState& link_state = state_of(link);
  if (loss == rail::Loss::malformed || link_state.channel == nullptr) {
    fail_link(engine_, link, Status::protocol_error, why);
  } else {
    engine::confined(engine_, *link_state.channel,
                     [&] { lose_link(engine_, link_state, loss, why); });
  }
}

}  // namespace polyrail::engine
