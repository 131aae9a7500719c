// An invited peer that follows the input instead of the rules: the far end of the fuzzer's links.
#pragma once

#include "fuzz/forgery.h"
#include "fuzz/handshake_step.h"
#include "rail/tcp/framing.h"

namespace polyrail::fuzz {

class Rogue {
 public:
  using Port = engine::LinkState;

  Rogue(Stage& stage, Input& input)
      : stage_(stage),
        input_(input),
        forger_(stage, input),
        address_info_(pick_card()),
        floods_(input.one_in(16)) {}

  [[nodiscard]] const wire::AddressInfo& info() const { return address_info_; }

  void act(rail::Sink& sink) {
    const std::vector<FakeLink*> up = links([](const Port& port) { return carries_payload(port); });
    if (up.empty() || input_.one_in(10)) return shake_hands(sink);
    FakeLink& link = *input_.pick(up);
    const std::vector<FakeLink*> all = links(is_any);
    if (input_.one_in(8)) return trouble(sink, *input_.pick(all));
    if (std::exchange(floods_, false)) flood(sink, link);
    if (!link.closed) speak(sink, link);
  }

  // A frame or a chunk, on a link that is up.
  void speak(rail::Sink& sink, FakeLink& link) {
    if (!link.stalled) link.drain();
    const std::uint8_t choice = input_.byte();
    // Now and then it says what the honest peer could.
    const Port& model = choice >= 240 ? stage_.honest_port() : engine::state_of(link);
    if (choice % 3 != 2 || !send_chunk(sink, link, model)) send_frame(sink, link, model);
  }

  // A link that is up at once.
  FakeLink& connect(rail::Sink& sink) {
    FakeLink& link = stage_.rail().add(lanes::network.id);
    sink.on_opened(link);
    for (int step = 0; step < 2; ++step) link.deliver(sink, frame_of(step_for(link)));
    link.deliver(sink, bytes_of(wire::Header{.type = wire::Type::ack}));
    return link;
  }

  // The frame that is due on a link whose handshake is not over.
  [[nodiscard]] HandshakeStep step_for(FakeLink& link) const {
    using wire::Type;
    const Port& port = engine::state_of(link);
    const wire::AddressInfo& dialled = link.dialled ? address_info_ : stage_.engine().options.info;
    const wire::Nonce nonce{std::byte{1}};
    if (!port.wireup.challenged) {
      return {.type = link.dialled ? Type::challenge : Type::hello,
              .greeting = {.target = dialled.identity, .nonce = nonce}};
    }
    const engine::PeerRecord* const record =
        stage_.engine().peers.find_identity(address_info_.identity);
    const engine::Channel* const channel = record != nullptr ? record->channel.get() : nullptr;
    const std::uint64_t next_epoch = channel != nullptr ? channel->wireup.epoch + 1 : 1;
    return {.type = link.dialled ? Type::welcome : Type::response,
            .dialled = dialled,
            .of_hello = link.dialled ? port.wireup.nonce : nonce,
            .of_challenge = link.dialled ? nonce : greeting_in(link.last_frame).nonce,
            .terms = {.incarnation = incarnation_,
                      .known_incarnation = link.dialled ? port.channel->incarnation : 0,
                      .epoch = link.dialled ? port.wireup.epoch : next_epoch,
                      .clock = stage_.clock().count(),
                      .lane = static_cast<std::uint32_t>(link.route),
                      .credit = 64},
            .address = wire::encode(address_info_)};
  }

  Buffer* transcript = nullptr;  // gets what speak() says, as a TCP stream

 private:
  static bool is_any(const Port& /*port*/) { return true; }

  wire::AddressInfo pick_card() {
    wire::AddressInfo info = card_of(input_.one_in(2) ? Stage::own_identity * 2 : 1);
    info.port = 1;
    info.shm = input_.one_in(3);
    info.ips.resize(input_.below(3));
    info.rdma.resize(input_.below(2));
    info.control_only = !info.rdma.empty() && input_.one_in(4);
    return info;
  }

  std::vector<FakeLink*> links(bool (*wanted)(const Port&)) {
    std::vector<FakeLink*> found;
    for (FakeLink& link : stage_.rail().links) {
      if (!link.has_twin && !link.closed && wanted(engine::state_of(link))) found.push_back(&link);
    }
    return found;
  }

  void shake_hands(rail::Sink& sink) {
    const std::vector<FakeLink*> waiting =
        links([](const Port& port) { return port.stage != Port::Stage::up; });
    FakeLink* link = waiting.empty() || input_.one_in(4) ? nullptr : input_.pick(waiting);
    if (link == nullptr) {
      link = &stage_.rail().add(input_.pick(
          {lanes::network.id, lanes::first_pair, lanes::first_pair + 1, lanes::first_rdma,
           lanes::first_rdma + 1, lanes::loopback.id, lanes::shm.id}));
      sink.on_opened(*link);
    }
    while (!link->closed && engine::state_of(*link).stage != Port::Stage::up && !input_.one_in(8)) {
      const Port::Stage stage = engine::state_of(*link).stage;
      if (stage == Port::Stage::opening || stage == Port::Stage::dialling_back) {
        sink.on_opened(*link);
      } else if (stage == Port::Stage::welcomed) {
        return speak(sink, *link);
      } else {
        greet(sink, *link);
      }
    }
  }

  void greet(rail::Sink& sink, FakeLink& link) {
    wire::AddressInfo info = address_info_;
    const std::uint64_t quirk = input_.below(48);
    if (quirk == 47) ++incarnation_;
    if (quirk == 46) info = pick_card();
    if (quirk == 45) info.identity = input_.pick({Stage::honest_identity, Stage::own_identity});
    HandshakeStep step = step_for(link);
    step.address = wire::encode(info);
    if (quirk == 44)
      step.terms.lane =
          input_.pick({0U, lanes::shm.id, lanes::network.id, lanes::first_pair, lanes::first_rdma});
    if (quirk == 43) step.terms.reason = static_cast<wire::Reason>(input_.below(10));
    if (quirk == 42) {
      step.type = wire::Type::refusal;
      step.greeting.reason = static_cast<wire::Reason>(input_.below(5));
    }
    if (quirk == 41) step.terms = forger_.spoilt(step.terms);
    if (quirk >= 32 && quirk < 40) {
      step.terms.credit_held = static_cast<std::uint32_t>(input_.below(65));
      step.terms.rts_held = input_.pick({0U, 2U, wire::max_unanswered});
    }
    Buffer frame = frame_of(step);
    if (quirk == 40) forger_.spoil(frame);
    link.deliver(sink, frame);
  }

  // Leaves so many messages unmatched that the engine packs those that follow.
  void flood(rail::Sink& sink, FakeLink& link) {
    for (int count = 0; count < 4096 && !link.closed; ++count) {
      const Forger::Frame frame = forger_.ballast();
      const std::uint32_t sequence = engine::state_of(link).channel->stream.next_in;
      say(sink, link, {.type = frame.type, .flags = frame.flags, .sequence = sequence}, frame.body,
          false);
    }
  }

  void trouble(rail::Sink& sink, FakeLink& link) {
    using std::chrono::milliseconds;
    switch (input_.below(7)) {
      case 0:
        return link.lose(sink, static_cast<rail::Loss>(input_.below(9) / 2));
      case 1:
        link.stalled = !link.stalled;
        return;
      case 2:
        link.state = {.silence = milliseconds(input_.pick({0, 10, 100, 2000})),
                      .round_trip = milliseconds(input_.below(3)),
                      .least_round_trip = std::chrono::microseconds(input_.byte()),
                      .no_carrier = input_.one_in(4),
                      .drained = input_.one_in(2)};
        return sink.on_changed(link);
      case 3:
        return link.end_chunk(sink);
      case 4:
        return stage_.path.set_stopped(!stage_.path.is_stopped());
      case 5:
        stage_.honest_stopped = !stage_.honest_stopped;
        return;
      default:
        return link.end_fetch(sink);
    }
  }

  bool send_chunk(rail::Sink& sink, FakeLink& link, const Port& model) {
    const auto awaited = forger_.chunk(*model.channel);
    if (!awaited) return false;
    auto [chunk, length] = *awaited;
    if (input_.one_in(16)) {
      std::uint64_t& field = *input_.pick({&chunk.receive, &chunk.offset, &length});
      field = forger_.twist(field);
      length = std::clamp<std::size_t>(length, 1, 128 << 10);
    }
    if (transcript != nullptr) {
      append(*transcript, static_cast<rail::tcp::Prefix>(length | rail::tcp::chunk_bit), chunk);
      transcript->resize(transcript->size() + length, plain);
    }
    link.begin_chunk(sink, chunk, length, link.lender != nullptr && input_.one_in(2));
    if (input_.one_in(4)) {  // it stays on its way, perhaps for longer than the lease lasts
      if (input_.one_in(2)) stage_.advance_unseen(std::chrono::seconds(1));
      return true;
    }
    link.end_chunk(sink);
    link.end_fetch(sink);
    return true;
  }

  void send_frame(rail::Sink& sink, FakeLink& link, const Port& model) {
    const engine::Channel& channel = *engine::state_of(link).channel;
    const Forger::Frame frame = forger_.make(model);
    wire::Header header{.type = frame.type,
                        .flags = static_cast<std::uint8_t>(
                            frame.flags | (link.traits.lossless ? 0 : wire::flag::retained)),
                        .sequence = channel.stream.next_in,
                        .ack = channel.stream.next_out - (input_.one_in(2) ? 2 : 0),
                        .credit = credit_};
    ConstBytes body = frame.body;
    const std::uint64_t quirk = input_.below(32);
    if (quirk == 31) header.sequence += static_cast<std::uint32_t>(input_.below(5) - 1);
    if (quirk == 30) header.credit = credit_ = static_cast<std::uint32_t>(input_.below(256));
    if (quirk == 29 && frame.type > wire::Type::more) {
      wire::Header first = header;
      first.type = wire::Type::more;
      const std::size_t cut = input_.below(body.size() + 1);
      say(sink, link, first, body.first(cut), false);
      body = body.subspan(cut);
      ++header.sequence;
    }
    say(sink, link, header, body, quirk >= 26 && quirk <= 28);
  }

  void say(rail::Sink& sink, FakeLink& link, const wire::Header& header, ConstBytes body,
           bool spoilt) {
    Buffer frame = bytes_of(header);
    append_bytes(frame, body);
    if (spoilt) forger_.spoil(frame);
    if (transcript != nullptr) {
      append(*transcript, static_cast<rail::tcp::Prefix>(frame.size()));
      append_bytes(*transcript, frame);
    }
    link.deliver(sink, frame);
  }

  Stage& stage_;
  Input& input_;
  Forger forger_;
  const wire::AddressInfo address_info_;
  bool floods_;
  std::uint64_t incarnation_ = 1;
  std::uint32_t credit_ = 0;
};

}  // namespace polyrail::fuzz
