#include "engine/handshake.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "engine/calling.h"
#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/guard.h"
#include "engine/recovery.h"
#include "engine/strangers.h"
#include "engine/transmit.h"
#include "wire/reader.h"

namespace polyrail::engine {
namespace {

using Stage = Port::Stage;
using wire::Greeting;
using wire::Reason;
using wire::Type;

// Time for the peer's own hello, which won, to arrive.
constexpr Duration superseded_pause = std::chrono::milliseconds(20);
// Far above any real count, and far enough below the top never to wrap.
constexpr std::uint64_t max_epoch = std::uint64_t{1} << 62U;

struct Introduction {
  std::vector<std::byte> address;
  wire::Card card;
};

// A link that has carried nothing has room; one that has not is broken, and will say so.
void send_greeting(Engine& engine, rail::Link& link, Type type, Greeting greeting) {
  const std::vector<std::byte> address =
      type == Type::refusal ? std::vector<std::byte>() : wire::encode(engine.options.card);
  greeting.magic = wire::magic;
  greeting.address_bytes = static_cast<std::uint16_t>(address.size());
  const std::size_t length = sizeof(wire::Header) + sizeof greeting + address.size();
  std::byte* const frame = link.reserve(length);
  if (frame == nullptr) return;
  std::ranges::copy(address, store(store(frame, wire::Header{.type = type}), greeting));
  commit(engine, link, length, false);
}

Greeting greeting_for(const Engine& engine, const Port& port) {
  const Channel& channel = *port.channel;
  return {.versions = engine.options.versions,
          .features = engine.options.features,
          .target = channel.card.identity,
          .incarnation = channel.incarnation,
          .known_incarnation = channel.peer_incarnation,
          .epoch = port.epoch,
          .lane = port.lane,
          .credit = engine.granted_credit()};
}

Introduction read_introduction(const Greeting& greeting, wire::Reader& reader) {
  const ConstBytes bytes = reader.take(greeting.address_bytes);
  require(greeting.incarnation != 0 && greeting.credit <= wire::max_credit,
          "it sent an impossible greeting");
  Introduction introduction{.address = {bytes.begin(), bytes.end()}, .card = {}};
  try {
    introduction.card = wire::decode(introduction.address);
  } catch (const Error&) {
    require(false, "it sent a damaged address");
  }
  return introduction;
}

// The link replaces all others of its lane.
void agree(Engine& engine, Port& port, const Greeting& greeting, Introduction introduction) {
  Channel& channel = *port.channel;
  lane_state(channel, port.lane).epoch = port.epoch;
  channel.epoch = std::max(channel.epoch, port.epoch);
  channel.peer_incarnation = greeting.incarnation;
  channel.features = greeting.features & engine.options.features;
  channel.send_credit.open(greeting.credit);
  if (!channel.fell_silent) channel.out_of_reach = {};
  update_address(engine, channel, introduction.address, std::move(introduction.card));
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

// Of two links for one lane, the higher epoch wins on both sides. A lossless link is never given
// up, even for a peer that has started afresh: it still holds frames, and will end by itself.
bool is_superseded(Channel& channel, const Greeting& hello) {
  if (hello.incarnation < channel.peer_incarnation) return true;
  const bool afresh = channel.peer_incarnation != 0 && hello.incarnation > channel.peer_incarnation;
  bool beaten = !afresh && hello.epoch <= lane_state(channel, hello.lane).epoch;
  channel.ports.for_each([&](const Port& port) {
    const bool same_lane = port.lane == hello.lane;
    const bool agreed = port.stage == Stage::up || port.stage == Stage::welcomed;
    beaten |= agreed && port.link->traits.lossless && (afresh || same_lane);
    beaten |= !afresh && same_lane && port.stage == Stage::greeting && port.epoch > hello.epoch;
  });
  return beaten;
}

std::optional<Reason> objection_of_endpoint(const Engine& engine, const Greeting& hello) {
  const Options& own = engine.options;
  if (hello.target != own.card.identity) return Reason::not_here;
  if (!wire::same_secret(hello.secret, own.card.secret)) return Reason::wrong_secret;
  if (std::max(hello.versions.oldest, own.versions.oldest) >
      std::min(hello.versions.newest, own.versions.newest)) {
    engine.log.write(LogLevel::warn, "refused a peer of wire versions {} to {}; ours are {} to {}",
                     hello.versions.oldest, hello.versions.newest, own.versions.oldest,
                     own.versions.newest);
    return Reason::no_common_version;
  }
  return std::nullopt;
}

std::optional<Reason> objection_of_channel(Engine& engine, PeerRecord* record,
                                           const Greeting& hello) {
  Channel* channel = record != nullptr ? record->channel.get() : nullptr;
  const std::uint64_t incarnation = channel != nullptr ? channel->incarnation : 0;
  if (hello.known_incarnation != 0 && hello.known_incarnation != incarnation) {
    return engine.closing ? Reason::closing : Reason::forgotten;
  }
  if (channel != nullptr && is_superseded(*channel, hello)) return Reason::superseded;
  if (channel != nullptr && channel->peer_incarnation != 0 &&
      channel->peer_incarnation != hello.incarnation) {
    end_channel(engine, *channel, Status::peer_reset, "it started afresh");
    channel = nullptr;
  }
  if (channel == nullptr && engine.closing) return Reason::closing;
  return std::nullopt;
}

void refuse(Engine& engine, Port& port, Reason reason, std::uint64_t epoch = 0) {
  send_greeting(engine, *port.link, Type::refusal,
                {.versions = engine.options.versions,
                 .reason = static_cast<std::uint32_t>(reason),
                 .epoch = epoch});
  drop_stranger(engine, port, "its hello was refused");
}

// An earlier release would send payload on a control connection.
bool is_useless(const Engine& engine, const Port& port, const Greeting& greeting,
                const Introduction& introduction) {
  return is_control(engine, introduction.card, port) &&
         (greeting.features & engine.options.features & wire::feature::rdma) == 0;
}

void on_hello(Engine& engine, Port& port, const Greeting& hello, wire::Reader& reader) {
  if (const auto reason = objection_of_endpoint(engine, hello))
    return refuse(engine, port, *reason);
  Introduction introduction = read_introduction(hello, reader);
  const std::uint64_t identity = introduction.card.identity;
  PeerRecord* record = engine.peers.find_identity(identity);
  // Knowing our secret does not let one peer pass for another.
  require(identity != engine.options.card.identity &&
              (record == nullptr ||
               wire::same_secret(introduction.card.secret, wire::decode(record->address).secret)),
          "it claimed another endpoint's identity");
  port.lane = hello.lane;
  if (is_useless(engine, port, hello, introduction))
    return refuse(engine, port, Reason::no_common_rail);
  if (const auto reason = objection_of_channel(engine, record, hello)) {
    const bool tell_epoch = *reason == Reason::superseded;
    return refuse(engine, port, *reason, tell_epoch ? record->channel->epoch : 0);
  }
  record = engine.peers.find_identity(identity);  // a reset may have vacated it
  if (record == nullptr) record = engine.peers.admit(identity, introduction.address);
  if (record == nullptr) return refuse(engine, port, Reason::full);
  Channel& channel = need_channel(engine, *record);
  record->status = Status::ok;
  record->detail.reset();
  port.epoch = hello.epoch;
  if (rail::lanes::is_pair(hello.lane)) port.link->keep_to_interface();
  adopt_stranger(engine, port, channel);
  agree(engine, port, hello, std::move(introduction));
  Greeting welcome = greeting_for(engine, port);
  const std::uint16_t version = std::min(hello.versions.newest, engine.options.versions.newest);
  welcome.versions = {.oldest = version, .newest = version};
  send_greeting(engine, *port.link, Type::welcome, welcome);
}

void on_welcome(Engine& engine, Port& port, const Greeting& welcome, wire::Reader& reader) {
  Channel& channel = *port.channel;
  const wire::Versions& own = engine.options.versions;
  Introduction introduction = read_introduction(welcome, reader);
  require(introduction.card.identity == channel.card.identity && welcome.epoch == port.epoch &&
              welcome.known_incarnation == channel.incarnation &&
              welcome.versions.newest >= own.oldest && welcome.versions.newest <= own.newest,
          "it sent a welcome that does not answer our hello");
  if (welcome.incarnation < channel.peer_incarnation) {
    lose_link(engine, port, rail::Loss::broken, "its welcome was out of date");
  } else if (channel.peer_incarnation != 0 && welcome.incarnation != channel.peer_incarnation) {
    end_channel(engine, channel, Status::peer_reset, "it started afresh");
  } else if (is_useless(engine, port, welcome, introduction)) {
    end_channel(engine, channel, Status::peer_unreachable,
                "it runs a release without RDMA, and POLYRAIL_RAILS leaves TCP out");
  } else {
    agree(engine, port, welcome, std::move(introduction));
    bring_up(engine, port);
    send_unnumbered(engine, channel, *port.link, Type::ack);
    if (port.lane == rail::lanes::network.id && !port.control) find_pairs(engine, channel);
  }
}

void on_refusal(Engine& engine, Port& port, const Greeting& refusal) {
  Channel& channel = *port.channel;
  const wire::Versions& own = engine.options.versions;
  switch (static_cast<Reason>(refusal.reason)) {
    case Reason::not_here:
      return lose_link(engine, port, rail::Loss::absent, "another endpoint listens there");
    case Reason::wrong_secret:
      return end_channel(engine, channel, Status::refused,
                         "it refused the secret in its address; get the address afresh");
    case Reason::no_common_version:
      return end_channel(
          engine, channel, Status::incompatible,
          fmt::format("it speaks wire versions {} to {}, and we speak {} to {}; "
                      "upgrade the older side",
                      refusal.versions.oldest, refusal.versions.newest, own.oldest, own.newest));
    case Reason::forgotten:
      return end_channel(engine, channel, Status::peer_reset,
                         fmt::format("it had given up on us; add it again to start afresh ({})",
                                     fates_of(channel)));
    case Reason::closing:
      return end_channel(engine, channel, Status::peer_closed, "it is closing its endpoint");
    case Reason::no_common_rail:
      return end_channel(engine, channel, Status::peer_unreachable,
                         "it sends messages over none of our rails; see its POLYRAIL_RAILS");
    case Reason::superseded:
      close_port(port);
      channel.epoch = std::max(channel.epoch, refusal.epoch);
      if (!channel.fell_silent) channel.out_of_reach = {};
      lane_state(channel, port.lane).retry_at = engine.now + superseded_pause;
      lane_state(channel, port.lane).absent = false;
      return request_tending(engine, channel);
    default:
      return lose_link(engine, port, rail::Loss::broken, "it takes no more peers");
  }
}

}  // namespace

void greet(Engine& engine, Port& port) {
  Channel& channel = *port.channel;
  // A link to ourselves has nobody to shake hands with.
  if (channel.card.identity == engine.options.card.identity) {
    channel.send_credit.open(engine.granted_credit());
    channel.features = engine.options.features;
    bring_up(engine, port);
    return;
  }
  port.stage = Stage::greeting;
  Greeting hello = greeting_for(engine, port);
  hello.secret = channel.card.secret;
  send_greeting(engine, *port.link, Type::hello, hello);
  request_tending(engine, channel);
}

void on_greeting(Engine& engine, Port& port, Type type, ConstBytes body) {
  wire::Reader reader(body);
  const auto greeting = reader.read<Greeting>();
  require(greeting.magic == wire::magic && greeting.epoch < max_epoch,
          "it does not speak polyrail");
  if (port.stage == Stage::stranger && type == Type::hello) {
    on_hello(engine, port, greeting, reader);
  } else if (port.stage == Stage::greeting && type == Type::welcome) {
    on_welcome(engine, port, greeting, reader);
  } else {
    require(port.stage == Stage::greeting && type == Type::refusal, "it broke the handshake");
    on_refusal(engine, port, greeting);
  }
}

}  // namespace polyrail::engine
