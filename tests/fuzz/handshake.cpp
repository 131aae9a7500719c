// The target for the handshake. The input is a script for whoever is at the far end of the engine's
// new links, as caller and as listener: the peer itself, or an outsider who lacks the secrets.
#include "base/hash.h"
#include "fuzz/rogue.h"

namespace polyrail::fuzz {
namespace {

// What the engine knows of the peer when the script begins.
enum class Acquaintance : std::uint8_t { none, added, linked, link_lost };

enum class Move : std::uint8_t { due, raw, spoilt, odd_terms, odd_address, refusal, replay, data };

constexpr unsigned kinds_of_move = static_cast<unsigned>(Move::data) + 1;

bool shows(ConstBytes frame, ConstBytes part) { return !std::ranges::search(frame, part).empty(); }

class Meeting {
 public:
  using Port = engine::LinkState;

  // All of them together take less than the peer timeout.
  static constexpr int most_moves = 12;
  static constexpr std::chrono::milliseconds move_time{40};

  explicit Meeting(Input& input)
      : input_(input),
        outsider_(input.one_in(2)),
        acquaintance_(static_cast<Acquaintance>(input.below(4))),
        rogue_(stage_, input),
        forger_(stage_, input) {
    if (acquaintance_ == Acquaintance::none) return;
    const Peer peer = add_peer(engine_, wire::encode(rogue_.info()));
    if (has_answered()) stage_.pass([&](rail::Sink& sink) { meet_peer(sink); });
    incarnation_ = need_channel(engine_, *engine_.peers.find(peer)).incarnation;
    stage_.pass();
  }

  void play() {
    for (int moves = 0; moves < most_moves && !input_.empty(); ++moves) {
      stage_.pass([&](rail::Sink& sink) { move(sink, pick_link(sink)); });
      stage_.advance(move_time);
      stage_.pass();
      for (const auto& [dialled, frame] : std::exchange(sent_, {})) check_sent(dialled, frame);
      if (outsider_) check_peer_is_untouched();
    }
    for (FakeLink& link : stage_.rail().links) link.on_send = nullptr;
    stage_.finish(input_.one_in(2));
  }

 private:
  [[nodiscard]] bool has_answered() const { return acquaintance_ >= Acquaintance::linked; }

  // An outsider has overheard this handshake.
  void meet_peer(rail::Sink& sink) {
    FakeLink& link = stage_.rail().add(lanes::network.id);
    sink.on_opened(link);
    for (int step = 0; step < 2; ++step) {
      link.deliver(sink, overheard_.emplace_back(frame_of(rogue_.step_for(link))));
      overheard_.push_back(link.last_frame);
    }
    link.deliver(sink, bytes_of(wire::Header{.type = wire::Type::ack}));
    check(!link.closed && engine::state_of(link).stage == Port::Stage::up,
          "a good handshake brought no link up");
    for (FakeLink* const back : links_in({Port::Stage::dialling_back})) sink.on_opened(*back);
    if (acquaintance_ == Acquaintance::link_lost) link.lose(sink, rail::Loss::broken);
  }

  std::vector<FakeLink*> links_in(std::initializer_list<Port::Stage> stages) {
    std::vector<FakeLink*> found;
    for (FakeLink& link : stage_.rail().links) {
      if (link.has_twin || link.closed) continue;
      if (std::ranges::count(stages, engine::state_of(link).stage) != 0) found.push_back(&link);
    }
    return found;
  }

  // Mostly one that is under way, which the engine may have dialled; else a new call.
  FakeLink& pick_link(rail::Sink& sink) {
    const std::vector<FakeLink*> waiting = links_in({Port::Stage::stranger, Port::Stage::opening,
                                                     Port::Stage::greeting, Port::Stage::welcomed});
    const bool calls = input_.one_in(4) || waiting.empty();
    FakeLink& link = calls ? stage_.rail().add(input_.pick({lanes::network.id, lanes::shm.id,
                                                            lanes::first_pair, lanes::first_rdma}))
                           : *input_.pick(waiting);
    link.on_send = [this, &link](ConstBytes frame) {
      sent_.emplace_back(link.dialled, Buffer(frame.begin(), frame.end()));
    };
    if (calls) sink.on_opened(link);
    if (engine::state_of(link).stage == Port::Stage::opening) sink.on_opened(link);
    return link;
  }

  void move(rail::Sink& sink, FakeLink& link) {
    HandshakeStep step = rogue_.step_for(link);
    if (outsider_) step.dialled.secret[input_.below(sizeof(wire::Secret))] ^= std::byte{1};
    const Port::Stage before = engine::state_of(link).stage;
    const Move kind = input_.one_in(2) ? static_cast<Move>(input_.below(kinds_of_move)) : Move::due;
    const Buffer frame = forge(kind, step);
    said_not_here_ |= frame.size() >= greeting_bytes &&
                      load<wire::Header>(frame.data()).type == wire::Type::refusal &&
                      greeting_in(frame).reason == wire::Reason::not_here;
    link.deliver(sink, frame);
    if (kind == Move::data && input_.one_in(2)) link.begin_chunk(sink, {}, wire::chunk_unit, false);
    const bool admitted = !link.closed && engine::state_of(link).stage >= Port::Stage::welcomed;
    check(!outsider_ || !admitted, "an outsider got a link without the secret");
    if (admitted && before == Port::Stage::stranger) check_welcome(link, step);
  }

  Buffer raw_bytes(std::size_t most) {
    const ConstBytes taken = input_.take(input_.below(most + 1));
    Buffer bytes(taken.begin(), taken.end());
    std::ranges::replace(bytes, hidden, plain);
    return bytes;
  }

  Buffer odd_address(Buffer address) {
    if (input_.one_in(2)) {
      address = raw_bytes(input_.one_in(8) ? wire::max_address_bytes + 1 : 255);
    } else {
      forger_.spoil(address);
    }
    if (address.size() >= 4 && !input_.one_in(8)) store_checksum(address);
    return address;
  }

  // Mostly a frame of the type that is due, if one has been overheard.
  Buffer replay_for(wire::Type type) {
    const auto fitting = std::ranges::find(overheard_, type, [](const Buffer& frame) {
      return load<wire::Header>(frame.data()).type;
    });
    return fitting == overheard_.end() || input_.one_in(3) ? input_.pick(overheard_) : *fitting;
  }

  Buffer forge(Move kind, HandshakeStep& step) {
    if (kind == Move::raw) return raw_bytes(255);
    if (kind == Move::replay && !overheard_.empty()) return replay_for(step.type);
    if (kind == Move::data) {
      return bytes_of(wire::Header{.type = static_cast<wire::Type>(input_.below(41))}, wire::Rts{});
    }
    if (kind == Move::odd_terms) {
      step.greeting = forger_.spoilt(step.greeting);
      step.terms = forger_.spoilt(step.terms);
      if (input_.one_in(4)) step.terms.reason = static_cast<wire::Reason>(input_.below(9));
    }
    if (kind == Move::odd_address) step.address = odd_address(step.address);
    if (kind == Move::refusal) {
      step.type = wire::Type::refusal;
      step.greeting = {.version = input_.pick<std::uint16_t>({wire::wire_version, 1, 6}),
                       .reason = static_cast<wire::Reason>(input_.below(9))};
    }
    Buffer frame = frame_of(step);
    if (kind == Move::spoilt) forger_.spoil(frame);
    return frame;
  }

  void check_sent(bool dialled, ConstBytes frame) {
    const wire::AddressInfo& own = engine_.options.info;
    for (const wire::Secret& secret : {own.secret, rogue_.info().secret})
      check(!shows(frame, std::span(secret).first(8)), "a frame shows a secret");
    check(!shows(frame, wire::encode(own)), "a frame shows our address");
    if (!outsider_) return;
    const wire::Type type = load<wire::Header>(frame.data()).type;
    const bool bare = frame.size() == greeting_bytes;
    check(dialled ? (type == wire::Type::hello && bare) || type == wire::Type::response
                  : (type == wire::Type::challenge || type == wire::Type::refusal) && bare,
          "an outsider was sent a frame of type {}", static_cast<int>(type));
    overheard_.emplace_back(frame.begin(), frame.end());
  }

  // A spoilt hello may have carried another nonce, so the key is the engine's.
  void check_welcome(FakeLink& link, const HandshakeStep& response) const {
    const auto said = wire::unseal_terms(engine::state_of(link).wireup.key, wire::Type::welcome,
                                         ConstBytes(link.last_frame).subspan(sizeof(wire::Header)));
    check(said && said->terms.reason == wire::Reason::none &&
              said->terms.epoch == response.terms.epoch &&
              said->terms.known_incarnation == response.terms.incarnation &&
              wire::decode(said->address) == engine_.options.info,
          "a welcome does not answer its response");
  }

  // Whoever holds a peer's port can show that the peer does not, as a closed port would. That is
  // all an outsider can do to a peer that has answered, and only once no link to it is left.
  void check_peer_is_untouched() const {
    const engine::PeerRecord* const record = engine_.peers.find_identity(rogue_.info().identity);
    const engine::Channel* const channel = record != nullptr ? record->channel.get() : nullptr;
    check(engine_.channels == (channel != nullptr ? 2U : 1U) &&
              (record != nullptr) == (acquaintance_ != Acquaintance::none),
          "an outsider got a channel without the secret");
    if (channel != nullptr) {
      check(channel->incarnation == incarnation_ && channel->wireup.address == rogue_.info() &&
                (channel->wireup.peer_incarnation != 0) == has_answered(),
            "an outsider changed what we know of a peer");
    } else if (has_answered()) {
      check(acquaintance_ == Acquaintance::link_lost && said_not_here_ &&
                record->status == Status::peer_dead,
            "an outsider made a peer that had answered fail with {}", to_string(record->status));
    }
  }

  Input& input_;
  const bool outsider_;
  const Acquaintance acquaintance_;
  Input ordinary_{{}};
  Stage stage_{ordinary_};
  engine::Engine& engine_ = stage_.engine();
  Rogue rogue_;
  Forger forger_;
  std::uint64_t incarnation_ = 0;              // of our channel to the peer
  std::vector<std::pair<bool, Buffer>> sent_;  // not yet checked, and whether on a dialled link
  std::vector<Buffer> overheard_;
  bool said_not_here_ = false;
};

void run_handshake(ConstBytes bytes) {
  Input input(bytes);
  Meeting(input).play();
}

// The first two bytes say who is at the far end, and what the engine knows of the peer.
std::vector<Buffer> handshake_seeds() {
  std::vector<Buffer> seeds = random_scripts(160, 200);
  for (std::size_t index = 0; index < seeds.size(); ++index)
    store(store(seeds[index].data(), std::uint8_t(index % 2)), std::uint8_t(index / 2));
  return seeds;
}

}  // namespace

const Target handshake_target{"handshake", run_handshake, handshake_seeds};

}  // namespace polyrail::fuzz
