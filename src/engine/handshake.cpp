#include "engine/handshake.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "engine/calling.h"
#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/gaps.h"
#include "engine/guard.h"
#include "engine/liveness.h"
#include "engine/recovery.h"
#include "engine/strangers.h"
#include "engine/transmit.h"
#include "engine/write_lease.h"

namespace polyrail::engine {
namespace {

using Stage = Port::Stage;
using wire::Greeting;
using wire::Reason;
using wire::Terms;
using wire::Type;

// Time for the peer's own response, which won, to arrive.
constexpr Duration superseded_pause = std::chrono::milliseconds(20);
// Far above any real count, and far enough below the top never to wrap.
constexpr std::uint64_t max_epoch = std::uint64_t{1} << 62U;

// A link that has carried next to nothing has room; one that has not is broken, and will say so.
void send_step(Engine& engine, rail::Link& link, Type type, ConstBytes body) {
  const std::size_t length = sizeof(wire::Header) + body.size();
  std::byte* const frame = link.reserve(length);
  if (frame == nullptr) return;
  std::ranges::copy(body, store(frame, wire::Header{.type = type}));
  commit(engine, link, length, false);
}

void send_greeting(Engine& engine, const Port& port, Type type, const Greeting& greeting) {
  send_step(engine, *port.link, type, std::as_bytes(std::span(&greeting, 1)));
}

// Sends the response or the welcome of a link that belongs to a channel.
void send_terms(Engine& engine, const Port& port, Type type) {
  const Channel& channel = *port.channel;
  const Terms terms{.incarnation = channel.incarnation,
                    .known_incarnation = channel.peer_incarnation,
                    .epoch = port.epoch,
                    .clock = engine.now.count(),
                    .lane = port.lane,
                    .credit = engine.granted_credit(),
                    .credit_held = channel.inherited.credit,
                    .envelopes_held = channel.inherited.envelopes,
                    .last_incarnation = channel.record->untold->kept.incarnation,
                    .last_kept = channel.record->untold->kept.units,
                    .flags = engine.options.cuda_ipc ? wire::terms_flag::cuda_ipc : 0};
  send_step(engine, *port.link, type,
            wire::seal_terms(port.key, type, terms, wire::encode(engine.options.card)));
}

wire::Nonce draw_nonce(Engine& engine) noexcept {
  return wire::make_nonce(engine.options.nonce_seed, ++engine.nonces);
}

Greeting read_greeting(ConstBytes body) {
  const auto greeting = read_body<Greeting>(body);
  require(greeting.magic == wire::magic, "it does not speak polyrail");
  return greeting;
}

// Checks the terms of a peer that wants the link, and gives what its address says.
wire::Card check_terms(const wire::Unsealed& said) {
  const Terms& terms = said.terms;
  require(terms.incarnation != 0 && terms.credit <= wire::max_credit &&
              terms.credit_held <= terms.credit &&
              terms.envelopes_held <= wire::max_unanswered + wire::max_parting_extra &&
              is_possible_clock(terms.clock),
          "it sent impossible terms");
  wire::Card card;
  try {
    card = wire::decode(said.address);
  } catch (const Error&) {
    require(false, "it sent a damaged address");
  }
  return card;
}

// The link replaces all others of its lane.
void agree(Engine& engine, Port& port, const wire::Unsealed& said, wire::Card card) {
  Channel& channel = *port.channel;
  const Terms& terms = said.terms;
  lane_state(channel, port.lane).epoch = port.epoch;
  channel.epoch = std::max(channel.epoch, port.epoch);
  if (std::exchange(channel.peer_incarnation, terms.incarnation) == 0) {
    channel.cuda_ipc = engine.options.cuda_ipc && (terms.flags & wire::terms_flag::cuda_ipc) != 0;
    channel.send_credit.open(terms.credit, terms.credit_held);
    channel.unanswered = channel.stale_envelopes = terms.envelopes_held;
    compare_accounts(engine, channel,
                     {.incarnation = terms.last_incarnation, .units = terms.last_kept});
  }
  note_peer_clock(engine, channel, terms.clock);
  if (!channel.fell_silent) channel.out_of_reach = {};
  update_address(engine, channel, said.address, std::move(card));
  port.control = is_control(engine, channel.card, port);
  channel.ports.for_each([&](Port& other) {
    if (&other == &port || other.lane != port.lane) return;
    if (other.stage == Stage::up) {
      lose_link(engine, other, rail::Loss::broken, "the peer replaced the link");
    } else {
      close_port(other);
    }
  });
  request_tending(engine, channel);
}

// The side that was dialled.

// Of two links for one lane, the higher epoch wins on both sides. A lossless link is never given
// up, even for a peer that has started afresh: it still holds frames, and will end by itself.
bool is_superseded(Channel& channel, const Terms& theirs) {
  if (theirs.incarnation < channel.peer_incarnation) return true;
  const bool afresh =
      channel.peer_incarnation != 0 && theirs.incarnation > channel.peer_incarnation;
  bool beaten = !afresh && theirs.epoch <= lane_state(channel, theirs.lane).epoch;
  channel.ports.for_each([&](const Port& port) {
    const bool same_lane = port.lane == theirs.lane;
    const bool agreed = port.stage == Stage::up || port.stage == Stage::welcomed;
    const bool responded = port.stage == Stage::greeting && port.challenged;
    beaten |= agreed && port.link->traits.lossless && (afresh || same_lane);
    beaten |= !afresh && same_lane && responded && port.epoch > theirs.epoch;
  });
  return beaten;
}

Reason objection_to(Engine& engine, PeerRecord* record, const Terms& theirs) {
  Channel* channel = record != nullptr ? record->channel.get() : nullptr;
  const std::uint64_t incarnation = channel != nullptr ? channel->incarnation : 0;
  if (theirs.known_incarnation != 0 && theirs.known_incarnation != incarnation) {
    return engine.closing ? Reason::closing : Reason::forgotten;
  }
  if (channel != nullptr && is_superseded(*channel, theirs)) return Reason::superseded;
  if (channel != nullptr && channel->peer_incarnation != 0 &&
      channel->peer_incarnation != theirs.incarnation) {
    end_channel(engine, *channel, Status::peer_reset, "it started afresh");
    channel = nullptr;
  }
  return channel == nullptr && engine.closing ? Reason::closing : Reason::none;
}

// Turns away a caller that has not proved the secret.
void refuse(Engine& engine, Port& port, Reason reason) {
  send_greeting(engine, port, Type::refusal, {.reason = reason});
  drop_stranger(engine, port, "it was refused");
}

// Turns away a caller that has proved it.
void decline(Engine& engine, Port& port, Reason reason, std::uint64_t epoch = 0) {
  send_step(engine, *port.link, Type::welcome,
            wire::seal_terms(port.key, Type::welcome, {.epoch = epoch, .reason = reason}, {}));
  drop_stranger(engine, port, "its terms were declined");
}

void on_hello(Engine& engine, Port& port, const Greeting& hello) {
  const wire::Card& own = engine.options.card;
  if (hello.target != own.identity) return refuse(engine, port, Reason::not_here);
  if (hello.version != wire::wire_version) {
    const bool first = !std::exchange(engine.met_other_version, true);
    engine.log.write(first ? LogLevel::warn : LogLevel::debug,
                     "refused a peer of wire version {}; we speak version {}", hello.version,
                     wire::wire_version);
    return refuse(engine, port, Reason::other_version);
  }
  const wire::Nonce nonce = draw_nonce(engine);
  port.key = wire::link_key(own, hello.nonce, nonce);
  port.challenged = true;
  send_greeting(engine, port, Type::challenge, {.target = own.identity, .nonce = nonce});
}

void on_response(Engine& engine, Port& port, ConstBytes body) {
  const std::optional<wire::Unsealed> said = wire::unseal_terms(port.key, Type::response, body);
  if (!said) return refuse(engine, port, Reason::wrong_secret);
  const Terms& terms = said->terms;
  require(terms.epoch < max_epoch, "it sent impossible terms");
  wire::Card card = check_terms(*said);
  const std::uint64_t identity = card.identity;
  PeerRecord* record = engine.peers.find_identity(identity);
  // Knowing our secret does not let one peer pass for another.
  require(identity != engine.options.card.identity &&
              (record == nullptr ||
               wire::same_secret(card.secret, wire::decode(record->address).secret)),
          "it claimed another endpoint's identity");
  port.lane = terms.lane;
  if (const Reason reason = objection_to(engine, record, terms); reason != Reason::none)
    return decline(engine, port, reason, reason == Reason::superseded ? record->channel->epoch : 0);
  record = engine.peers.find_identity(identity);  // a reset may have vacated it
  if (record == nullptr) record = engine.peers.admit(identity, said->address);
  if (record == nullptr) return decline(engine, port, Reason::full);
  Channel& channel = need_channel(engine, *record);
  record->status = Status::ok;
  record->detail.reset();
  port.epoch = terms.epoch;
  if (rail::lanes::is_pair(terms.lane)) port.link->keep_to_interface();
  adopt_stranger(engine, port, channel);
  agree(engine, port, *said, std::move(card));
  dial_back(engine, port);
  send_terms(engine, port, Type::welcome);
}

// The side that dialled.

// A refusal proves nothing of who sent it. So it counts against a peer that has answered before
// only as a closed port would, which whoever holds the port could show us anyway.
void on_refusal(Engine& engine, Port& port, const Greeting& refusal) {
  Channel& channel = *port.channel;
  if (refusal.reason == Reason::not_here && !port.challenged)
    return lose_link(engine, port, rail::Loss::absent, "another endpoint listens there");
  require(channel.peer_incarnation == 0, "whoever listens there refused us");
  if (refusal.version != wire::wire_version) {
    return end_channel(engine, channel, Status::incompatible,
                       fmt::format("it speaks wire version {}, and we speak version {}; run one "
                                   "release on both sides",
                                   refusal.version, wire::wire_version));
  }
  require(refusal.reason == Reason::wrong_secret, "it broke the handshake");
  end_channel(engine, channel, Status::refused,
              "it refused the secret in its address; get the address afresh");
}

void on_challenge(Engine& engine, Port& port, const Greeting& challenge) {
  const wire::Card& peer = port.channel->card;
  require(challenge.version == wire::wire_version && challenge.target == peer.identity,
          "it sent a challenge that does not answer our hello");
  port.key = wire::link_key(peer, port.nonce, challenge.nonce);
  port.challenged = true;
  send_terms(engine, port, Type::response);
}

void on_declined(Engine& engine, Port& port, const Terms& terms) {
  Channel& channel = *port.channel;
  switch (terms.reason) {
    case Reason::forgotten:
      return end_channel(engine, channel, Status::peer_reset,
                         fmt::format("it had given up on us; add it again to start afresh ({})",
                                     fates_of(channel)));
    case Reason::closing:
      return end_channel(engine, channel, Status::peer_closed, "it is closing its endpoint");
    case Reason::superseded:
      close_port(port);
      channel.epoch = std::max(channel.epoch, terms.epoch);
      if (!channel.fell_silent) channel.out_of_reach = {};
      lane_state(channel, port.lane).retry_at = engine.now + superseded_pause;
      lane_state(channel, port.lane).absent = false;
      return request_tending(engine, channel);
    default:
      return lose_link(engine, port, rail::Loss::broken, "it takes no more peers");
  }
}

void on_welcome(Engine& engine, Port& port, ConstBytes body) {
  Channel& channel = *port.channel;
  const std::optional<wire::Unsealed> said = wire::unseal_terms(port.key, Type::welcome, body);
  if (!said) {
    return lose_link(engine, port, rail::Loss::broken,
                     "whoever listens there does not know the peer's secret");
  }
  const Terms& terms = said->terms;
  require(terms.epoch < max_epoch, "it sent impossible terms");
  if (terms.reason != Reason::none) return on_declined(engine, port, terms);
  wire::Card card = check_terms(*said);
  require(card.identity == channel.card.identity &&
              wire::same_secret(card.secret, channel.card.secret) && terms.epoch == port.epoch &&
              terms.known_incarnation == channel.incarnation,
          "it sent a welcome that does not answer our response");
  if (terms.incarnation < channel.peer_incarnation) {
    lose_link(engine, port, rail::Loss::broken, "its welcome was out of date");
  } else if (channel.peer_incarnation != 0 && terms.incarnation != channel.peer_incarnation) {
    end_channel(engine, channel, Status::peer_reset, "it started afresh");
  } else {
    agree(engine, port, *said, std::move(card));
    bring_up(engine, port);
    send_unnumbered(engine, channel, *port.link, Type::ack);
    if (port.lane == rail::lanes::network.id && !port.control) find_pairs(engine, channel);
  }
}

// A link to ourselves has nobody to shake hands with.
void join_self(Engine& engine, Port& port) {
  Channel& channel = *port.channel;
  channel.send_credit.open(engine.granted_credit(), channel.inherited.credit);
  channel.unanswered = channel.stale_envelopes = channel.inherited.envelopes;
  channel.cuda_ipc = engine.options.cuda_ipc;
  waive_lease(channel);
  bring_up(engine, port);
}

}  // namespace

void greet(Engine& engine, Port& port) {
  Channel& channel = *port.channel;
  if (channel.card.identity == engine.options.card.identity) return join_self(engine, port);
  port.stage = Stage::greeting;
  port.nonce = draw_nonce(engine);
  send_greeting(engine, port, Type::hello, {.target = channel.card.identity, .nonce = port.nonce});
  request_tending(engine, channel);
}

void on_greeting(Engine& engine, Port& port, Type type, ConstBytes body) {
  const bool dialled = port.stage == Stage::greeting;
  if (dialled && type == Type::refusal) return on_refusal(engine, port, read_greeting(body));
  const Type due = dialled ? (port.challenged ? Type::welcome : Type::challenge)
                           : (port.challenged ? Type::response : Type::hello);
  require(type == due && (dialled || port.stage == Stage::stranger), "it broke the handshake");
  if (type == Type::hello) return on_hello(engine, port, read_greeting(body));
  if (type == Type::challenge) return on_challenge(engine, port, read_greeting(body));
  if (type == Type::response) return on_response(engine, port, body);
  on_welcome(engine, port, body);
}

}  // namespace polyrail::engine
