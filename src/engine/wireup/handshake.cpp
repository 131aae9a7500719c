#include "engine/wireup/handshake.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "engine/core/confine.h"
#include "engine/core/upcalls.h"
#include "engine/stream/transmit.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/connect.h"
#include "engine/wireup/liveness.h"
#include "engine/wireup/qp_exchange.h"
#include "engine/wireup/recovery.h"

namespace polyrail::engine {
namespace {

using Stage = LinkState::Stage;
using wire::Greeting;
using wire::Reason;
using wire::Terms;
using wire::Type;

// The peer's own response, which won, gets this long to arrive.
constexpr Duration superseded_pause = std::chrono::milliseconds(20);
// This is far above any real count, and far enough below the top never to wrap.
constexpr std::uint64_t max_epoch = std::uint64_t{1} << 62U;

// A link that has carried next to nothing has room; one that has not is broken, and will say so.
void send_step(Engine& engine, rail::Link& link, Type type, ConstBytes body) {
  send_with_header(engine, link, {.type = type}, body);
}

void send_greeting(Engine& engine, const LinkState& link_state, Type type,
                   const Greeting& greeting) {
  send_step(engine, *link_state.link, type, std::as_bytes(std::span(&greeting, 1)));
}

// Sends the response or the welcome of a link that belongs to a channel.
void send_terms(Engine& engine, const LinkState& link_state, Type type) {
  const Channel& channel = *link_state.channel;
  Terms terms = offer_terms(engine, channel);
  terms.incarnation = channel.incarnation;
  terms.known_incarnation = channel.wireup.peer_incarnation;
  terms.epoch = link_state.wireup.epoch;
  terms.clock = engine.now.count();
  terms.lane = link_state.lane;
  terms.flags = engine.options.cuda_ipc ? wire::terms_flag::cuda_ipc : 0;
  send_step(
      engine, *link_state.link, type,
      wire::seal_terms(link_state.wireup.key, type, terms, wire::encode(engine.options.info)));
}

wire::Nonce draw_nonce(Engine& engine) noexcept {
  return wire::make_nonce(engine.options.nonce_seed, ++engine.wireup.nonces);
}

Greeting read_greeting(ConstBytes body) {
  const auto greeting = read_body<Greeting>(body);
  require(greeting.magic == wire::magic, "it does not speak polyrail");
  return greeting;
}

// Checks the terms of a peer that wants the link, and gives what its address says.
wire::AddressInfo check_terms(const wire::Unsealed& said) {
  const Terms& terms = said.terms;
  require(terms.incarnation != 0 && terms.credit <= wire::max_credit &&
              terms.credit_held <= wire::max_held &&
              terms.rts_held <= wire::max_unanswered + wire::max_parting_extra &&
              wire::is_possible_clock(terms.clock),
          "it sent impossible terms");
  try {
    return wire::decode(said.address);
  } catch (const Error&) {
    throw_violation("it sent a damaged address");
  }
}

// The link replaces all others of its lane.
void agree(Engine& engine, LinkState& link_state, const wire::Unsealed& said,
           wire::AddressInfo info) {
  Channel& channel = *link_state.channel;
  const Terms& terms = said.terms;
  lane_state(channel, link_state.lane).epoch = link_state.wireup.epoch;
  channel.wireup.epoch = std::max(channel.wireup.epoch, link_state.wireup.epoch);
  const bool first = std::exchange(channel.wireup.peer_incarnation, terms.incarnation) == 0;
  if (first) {
    channel.cuda_ipc = engine.options.cuda_ipc && (terms.flags & wire::terms_flag::cuda_ipc) != 0;
  }
  accept_terms(engine, channel, terms, first);
  if (!channel.wireup.fell_silent) channel.wireup.out_of_reach = {};
  update_address(engine, channel, said.address, std::move(info));
  link_state.control = is_control(engine, channel.wireup.address, link_state);
  channel.links.for_each([&](LinkState& other) {
    if (&other == &link_state || other.lane != link_state.lane) return;
    if (other.stage == Stage::up) {
      lose_link(engine, other, rail::Loss::broken, "the peer replaced the link");
    } else {
      close_link(other);
    }
  });
  engine.request_health_check(channel);
}

// The side that was dialled.

// Of two links for one lane, the higher epoch wins on both sides. A lossless link is never given
// up, even for a peer that has started afresh: it still holds frames, and will end by itself.
bool is_superseded(Channel& channel, const Terms& theirs) {
  if (theirs.incarnation < channel.wireup.peer_incarnation) return true;
  const bool afresh =
      channel.wireup.peer_incarnation != 0 && theirs.incarnation > channel.wireup.peer_incarnation;
  bool beaten = !afresh && theirs.epoch <= lane_state(channel, theirs.lane).epoch;
  channel.links.for_each([&](const LinkState& link_state) {
    const bool same_lane = link_state.lane == theirs.lane;
    const bool agreed = link_state.stage == Stage::up || link_state.stage == Stage::welcomed;
    const bool responded = link_state.stage == Stage::greeting && link_state.wireup.challenged;
    beaten |= agreed && link_state.link->traits.lossless && (afresh || same_lane);
    beaten |= !afresh && same_lane && responded && link_state.wireup.epoch > theirs.epoch;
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
  if (channel != nullptr && channel->wireup.peer_incarnation != 0 &&
      channel->wireup.peer_incarnation != theirs.incarnation) {
    end_channel(engine, *channel, Status::peer_reset, "it started afresh");
    channel = nullptr;
  }
  return channel == nullptr && engine.closing ? Reason::closing : Reason::none;
}

// Turns away a caller that has not proved the secret.
void refuse(Engine& engine, LinkState& link_state, Reason reason) {
  send_greeting(engine, link_state, Type::refusal, {.reason = reason});
  drop_stranger(engine, link_state, "it was refused");
}

// Turns away a caller that has proved it.
void decline(Engine& engine, LinkState& link_state, Reason reason, std::uint64_t epoch = 0) {
  send_step(engine, *link_state.link, Type::welcome,
            wire::seal_terms(link_state.wireup.key, Type::welcome,
                             {.epoch = epoch, .reason = reason}, {}));
  drop_stranger(engine, link_state, "its terms were declined");
}

void on_hello(Engine& engine, LinkState& link_state, const Greeting& hello) {
  const wire::AddressInfo& own = engine.options.info;
  if (hello.target != own.identity) return refuse(engine, link_state, Reason::not_here);
  if (hello.version != wire::wire_version) {
    const bool first = !std::exchange(engine.wireup.met_other_version, true);
    engine.log.write(first ? LogLevel::warn : LogLevel::debug,
                     "refused a peer of wire version {}; we speak version {}", hello.version,
                     wire::wire_version);
    return refuse(engine, link_state, Reason::other_version);
  }
  const wire::Nonce nonce = draw_nonce(engine);
  link_state.wireup.key = wire::link_key(own, hello.nonce, nonce);
  link_state.wireup.challenged = true;
  send_greeting(engine, link_state, Type::challenge, {.target = own.identity, .nonce = nonce});
}

void on_response(Engine& engine, LinkState& link_state, ConstBytes body) {
  const std::optional<wire::Unsealed> said =
      wire::unseal_terms(link_state.wireup.key, Type::response, body);
  if (!said) return refuse(engine, link_state, Reason::wrong_secret);
  const Terms& terms = said->terms;
  require(terms.epoch < max_epoch, "it sent impossible terms");
  wire::AddressInfo info = check_terms(*said);
  const std::uint64_t identity = info.identity;
  PeerRecord* record = engine.peers.find_identity(identity);
  // Knowing our secret does not let one peer pass for another.
  require(identity != engine.options.info.identity &&
              (record == nullptr ||
               wire::same_secret(info.secret, wire::decode(record->address).secret)),
          "it claimed another endpoint's identity");
  link_state.lane = terms.lane;
  if (const Reason reason = objection_to(engine, record, terms); reason != Reason::none)
    return decline(engine, link_state, reason,
                   reason == Reason::superseded ? record->channel->wireup.epoch : 0);
  record = engine.peers.find_identity(identity);  // a reset may have vacated it
  if (record == nullptr) record = engine.peers.admit(identity, said->address);
  if (record == nullptr) return decline(engine, link_state, Reason::full);
  Channel& channel = need_channel(engine, *record);
  record->status = Status::ok;
  record->detail.reset();
  link_state.wireup.epoch = terms.epoch;

  adopt_stranger(engine, link_state, channel);
  agree(engine, link_state, *said, std::move(info));
  identify_link(engine, link_state);
  send_terms(engine, link_state, Type::welcome);
}

// The side that dialled.

// A refusal proves nothing of who sent it. So it counts against a peer that has answered before
// only as a closed link would, which whoever holds the link could show us anyway.
void on_refusal(Engine& engine, LinkState& link_state, const Greeting& refusal) {
  Channel& channel = *link_state.channel;
  if (refusal.reason == Reason::not_here && !link_state.wireup.challenged)
    return lose_link(engine, link_state, rail::Loss::absent, "another endpoint listens there");
  require(channel.wireup.peer_incarnation == 0, "whoever listens there refused us");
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

void on_challenge(Engine& engine, LinkState& link_state, const Greeting& challenge) {
  const wire::AddressInfo& peer = link_state.channel->wireup.address;
  require(challenge.version == wire::wire_version && challenge.target == peer.identity,
          "it sent a challenge that does not answer our hello");
  link_state.wireup.key = wire::link_key(peer, link_state.wireup.nonce, challenge.nonce);
  link_state.wireup.challenged = true;
  send_terms(engine, link_state, Type::response);
}

void on_declined(Engine& engine, LinkState& link_state, const Terms& terms) {
  Channel& channel = *link_state.channel;
  switch (terms.reason) {
    case Reason::forgotten:
      return end_channel(engine, channel, Status::peer_reset,
                         fmt::format("it had given up on us; add it again to start afresh ({})",
                                     fates_of(channel)));
    case Reason::closing:
      return end_channel(engine, channel, Status::peer_closed, "it is closing its endpoint");
    case Reason::superseded:
      close_link(link_state);
      channel.wireup.epoch = std::max(channel.wireup.epoch, terms.epoch);
      if (!channel.wireup.fell_silent) channel.wireup.out_of_reach = {};
      lane_state(channel, link_state.lane).retry_at = engine.now + superseded_pause;
      lane_state(channel, link_state.lane).absent = false;
      return engine.request_health_check(channel);
    default:
      return lose_link(engine, link_state, rail::Loss::broken, "it takes no more peers");
  }
}

void on_welcome(Engine& engine, LinkState& link_state, ConstBytes body) {
  Channel& channel = *link_state.channel;
  const std::optional<wire::Unsealed> said =
      wire::unseal_terms(link_state.wireup.key, Type::welcome, body);
  if (!said) {
    return lose_link(engine, link_state, rail::Loss::broken,
                     "whoever listens there does not know the peer's secret");
  }
  const Terms& terms = said->terms;
  require(terms.epoch < max_epoch, "it sent impossible terms");
  if (terms.reason != Reason::none) return on_declined(engine, link_state, terms);
  wire::AddressInfo info = check_terms(*said);
  require(info.identity == channel.wireup.address.identity &&
              wire::same_secret(info.secret, channel.wireup.address.secret) &&
              terms.epoch == link_state.wireup.epoch &&
              terms.known_incarnation == channel.incarnation,
          "it sent a welcome that does not answer our response");
  if (terms.incarnation < channel.wireup.peer_incarnation) {
    lose_link(engine, link_state, rail::Loss::broken, "its welcome was out of date");
  } else if (channel.wireup.peer_incarnation != 0 &&
             terms.incarnation != channel.wireup.peer_incarnation) {
    end_channel(engine, channel, Status::peer_reset, "it started afresh");
  } else {
    agree(engine, link_state, *said, std::move(info));
    bring_up(engine, link_state);
    send_unnumbered(engine, channel, *link_state.link, Type::ack);
    if (role_of(link_state) == rail::Role::any_route && !link_state.control)
      find_pairs(engine, channel);
  }
}

// A link to ourselves has nobody to shake hands with, so it takes its own terms.
void join_self(Engine& engine, LinkState& link_state) {
  Channel& channel = *link_state.channel;
  channel.cuda_ipc = engine.options.cuda_ipc;
  accept_terms(engine, channel, offer_terms(engine, channel), true);
  bring_up(engine, link_state);
}

}  // namespace

void greet(Engine& engine, LinkState& link_state) {
  Channel& channel = *link_state.channel;
  if (channel.wireup.address.identity == engine.options.info.identity)
    return join_self(engine, link_state);
  link_state.stage = Stage::greeting;
  link_state.wireup.nonce = draw_nonce(engine);
  send_greeting(engine, link_state, Type::hello,
                {.target = channel.wireup.address.identity, .nonce = link_state.wireup.nonce});
  engine.request_health_check(channel);
}

void on_greeting(Engine& engine, LinkState& link_state, Type type, ConstBytes body) {
  const bool dialled = link_state.stage == Stage::greeting;
  if (dialled && type == Type::refusal) return on_refusal(engine, link_state, read_greeting(body));
  const Type due = dialled ? (link_state.wireup.challenged ? Type::welcome : Type::challenge)
                           : (link_state.wireup.challenged ? Type::response : Type::hello);
  require(type == due && (dialled || link_state.stage == Stage::stranger),
          "it broke the handshake");
  if (type == Type::hello) return on_hello(engine, link_state, read_greeting(body));
  if (type == Type::challenge) return on_challenge(engine, link_state, read_greeting(body));
  if (type == Type::response) return on_response(engine, link_state, body);
  on_welcome(engine, link_state, body);
}

}  // namespace polyrail::engine
