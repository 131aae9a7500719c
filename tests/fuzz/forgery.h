// Makes frames that the engine under test would accept right now, by looking at its state, and
// then spoils some. Blind guesses would end the channel long before they reached anything deep.
#pragma once

#include "fuzz/application.h"
#include "support/layouts.h"
#include "wire/gpu.h"

namespace polyrail::fuzz {

class Forger {
 public:
  using Op = engine::Op;
  using State = engine::State;
  using Type = wire::Type;

  struct Frame {
    Type type = Type::ack;
    Buffer body{};
    std::uint8_t flags = 0;
  };

  Forger(Stage& stage, Input& input) : stage_(stage), input_(input) {}

  Frame make(const engine::LinkState& port) {
    const engine::Channel& channel = *port.channel;
    if (!channel.rma.lookups.empty() && !input_.one_in(2)) return found();
    const bool lapsed = channel.rma.lease_in.until <= stage_.clock();
    if (lapsed && input_.one_in(channel.rma.held.empty() ? 4 : 2)) return lease();
    if (port.link->direct != nullptr && input_.one_in(8))
      return input_.one_in(2) ? share(channel) : invitation();
    if (channel.bulk.push_in.send != 0 ? input_.one_in(3) : input_.one_in(24)) return push(channel);
    switch (input_.below(19)) {
      case 0:
      case 1:
        return eager();
      case 2:
      case 3:
        return rts();
      case 4:
      case 5:
        return pull(channel);
      case 6:
        return done(channel);
      case 7:
      case 8:
      case 9:
        return ask();
      case 10:
        return answer(channel);
      case 11:
        return about_served(channel);
      case 12:
      case 13:
        return chunk_ack(port);
      case 14:
        return input_.one_in(2) ? lease() : clock();
      case 15:
        return about_envelope();
      case 16:
        return about_leaving(channel);
      default:
        return rare(channel);
    }
  }

  // The place and the length of a chunk that is awaited, if any is.
  std::optional<std::pair<wire::Chunk, std::size_t>> chunk(const engine::Channel& channel) {
    const Op* const op =
        find(channel, [](const Op& any) { return any.transfer && any.transfer->pulled; });
    if (op == nullptr) return std::nullopt;
    const std::uint64_t total = op->result.bytes;
    const std::uint64_t offset =
        input_.one_in(3) ? unit_below(total) : op->transfer->coverage.prefix();
    const std::size_t length =
        std::min(total - offset, input_.pick<std::size_t>({64 << 10, 256, 1024}));
    const bool pushed = channel.bulk.push_in.receive == op->id();
    return std::pair(wire::Chunk{pushed ? op->remote_id : op->id(),
                                 offset | (pushed ? wire::is_pushed : 0) |
                                     (input_.one_in(4) ? wire::wants_chunk_ack : 0)},
                     std::max<std::size_t>(length, 1));
  }

  // An RTS that no receive of the application's matches.
  Frame ballast() {
    return {Type::rts, bytes_of(wire::Rts{.tag = 8, .send = ++names_, .offer = {}}),
            wire::flag::tagged};
  }

  std::uint64_t twist(std::uint64_t word) {
    switch (input_.below(4)) {
      case 0:
        return word + input_.pick<std::uint64_t>({1, UINT64_MAX, 256, 0 - std::uint64_t{256}});
      case 1:
        return word ^ (std::uint64_t{1} << input_.below(64));
      case 2:
        return any_op();
      default:
        return input_.awkward();
    }
  }

  void spoil(Buffer& bytes) {
    do {
      if (input_.one_in(8)) {
        bytes.resize(1 + input_.below(bytes.size() + 48), plain);
      } else if (bytes.size() >= 8) {
        std::byte* const word =
            &bytes[8 * input_.below(std::min<std::size_t>(bytes.size() / 8, 20))];
        store(word, twist(load<std::uint64_t>(word)));
      }
    } while (input_.one_in(3));
  }

  template <typename Fields>
  Fields spoilt(const Fields& fields) {
    Buffer bytes = bytes_of(fields);
    spoil(bytes);
    bytes.resize(sizeof fields);
    return load<Fields>(bytes.data());
  }

 private:
  template <typename Body>
  static Frame frame_of(const Body& body) {
    return {.type = Body::type, .body = bytes_of(body)};
  }

  static void append_layout(Buffer& to, const memory::Layout& layout) {
    to.resize(to.size() + layout.encoded_bytes());
    layout.encode(Bytes(to).last(layout.encoded_bytes()).data());
  }

  template <typename Wanted>
  const Op* find(const engine::Channel& channel, Wanted wanted) {
    std::vector<const Op*> ops;
    for (const auto* const list : {&channel.tag.awaiting, &channel.tag.receiving,
                                   &channel.rma.underway, &channel.rma.serving}) {
      list->for_each([&](const Op& op) {
        if (wanted(op)) ops.push_back(&op);
      });
    }
    for (const auto& [send, stash] : channel.tag.stash.fetches) {
      if (wanted(*stash)) ops.push_back(stash);
    }
    return ops.empty() ? nullptr : input_.pick(ops);
  }

  // In any state, and of any peer.
  std::uint64_t any_op() {
    std::vector<std::uint64_t> ids{0};
    stage_.engine().ops.for_each_live([&](const Op& op) { ids.push_back(op.id()); });
    return input_.pick(ids);
  }

  std::uint64_t unit_below(std::uint64_t bound) {
    return wire::chunk_unit *
           input_.below(std::min<std::uint64_t>(((bound - 1) / wire::chunk_unit) + 1, 256));
  }
  wire::Verdict verdict() { return wire::Verdict{input_.one_in(4) ? input_.below(16) : 0}; }

  Frame eager() {
    Frame frame{.type = Type::eager, .body = bytes_of(input_.below(2))};
    frame.flags =
        input_.one_in(2) ? static_cast<std::uint8_t>(input_.byte() % 16) : wire::flag::tagged;
    if ((frame.flags & wire::flag::has_data) != 0) append(frame.body, std::uint64_t{1});
    if ((frame.flags & wire::flag::confirm) != 0) append(frame.body, ++names_);
    frame.body.resize(frame.body.size() + input_.below(input_.pick<std::size_t>({24, 1500})),
                      plain);
    return frame;
  }

  Frame rts() {
    const wire::Rts body{.tag = input_.below(2),
                         .send = ++names_,
                         .length = pick_size(input_),
                         .offer = {.address = input_.one_in(2) ? 4096U : 0U,
                                   .ticket = FakePath::ticket_for(names_)}};
    envelopes_[body.send % envelopes_.size()] = body;
    return {Type::rts, bytes_of(body), static_cast<std::uint8_t>(1U ^ input_.below(16))};
  }

  // The RTS may have been matched or answered since.
  Frame about_envelope() {
    if (input_.one_in(16))
      return frame_of(wire::Overdraft{static_cast<std::uint32_t>(input_.below(1024))});
    const wire::Rts& rts = input_.pick(envelopes_);
    if (rts.length > 3000 || input_.one_in(3)) return frame_of(wire::Cancel{rts.send});
    Frame frame{.type = Type::payload, .body = bytes_of(rts.send)};
    frame.body.resize(frame.body.size() + rts.length, plain);
    return frame;
  }

  // A push is announced for the next RTS or ask.
  Frame push(const engine::Channel& channel) {
    const std::uint64_t length = 1 + pick_size(input_);
    if (channel.bulk.push_in.send != 0) return frame_of(wire::PushEnd{length});
    if (input_.one_in(3)) return frame_of(wire::PushDropped{any_op()});
    return frame_of(wire::Push{.send = names_ + 1, .length = length});
  }

  Frame about_leaving(const engine::Channel& channel) {
    if (channel.tag.restarts_awaited != 0) return {.type = Type::restarted};
    return {.type = input_.one_in(3) ? Type::restart : Type::parting};
  }

  Frame lease() {
    const std::chrono::milliseconds term(input_.pick({800, 100'000, 100, 2, 0, -1}));
    return frame_of(wire::Lease{.until = (stage_.clock() + term).count(), .sent = 1});
  }

  Frame clock() {
    const std::int64_t now = stage_.clock().count();
    return frame_of(wire::Clock{.now = now,
                                .echo = input_.pick<std::int64_t>({0, now, now / 2, 1}),
                                .flags = input_.below(2)});
  }

  Frame pull(const engine::Channel& channel) {
    const Op* const op = find(channel, [](const Op& any) {
      return any.state == State::awaiting
                 ? any.rts && any.capacity != 0
                 : any.state == State::requested && any.rma->verb == wire::Verb::write &&
                       !any.rma->travels_inline;
    });
    if (op == nullptr) return {};
    return frame_of(wire::Cts{.send = op->id(),
                              .receive = op->id() + 1,
                              .from = input_.one_in(4) ? unit_below(op->capacity) : 0,
                              .to = op->capacity});
  }

  Frame done(const engine::Channel& channel) {
    const wire::Outcome outcome{input_.one_in(3) ? input_.below(7) : 0};
    if (channel.tag.stale_rts != 0 && input_.one_in(2)) return frame_of(wire::Fin{0, outcome});
    if (!channel.tag.withdrawn.empty() && input_.one_in(2))
      return frame_of(wire::Fin{input_.pick(channel.tag.withdrawn).first, outcome});
    const Op* const op = find(channel, [](const Op& any) { return any.state == State::awaiting; });
    if (op == nullptr) return {};
    const bool stored = op->rts && (op->flags & wire::flag::confirm_match) != 0 && input_.one_in(2);
    return frame_of(wire::Fin{op->id(), stored ? wire::Outcome::stored : outcome});
  }

  wire::RegionName name_of(const wire::RegionKey& key) {
    return {.id = key.id, .generation = input_.one_in(4) ? key.generation - input_.below(3) : 0};
  }

  // Mostly within the region.
  memory::Layout layout_in(const memory::RegionDescriptor& shape, bool atomic) {
    const auto place = [&] { return input_.pick(shape.parts).start + (8 * input_.below(128)); };
    const std::uint64_t bytes = atomic ? 8 * (1 + input_.below(4)) : 1 + pick_size(input_);
    memory::Layout layout = test::stretch_layout(place(), bytes);
    const std::uint64_t form = input_.below(4);
    std::vector<std::uint32_t> pages;
    for (std::uint64_t left = form >= 2 ? 1 + input_.below(4) : 0; left != 0; --left) {
      if (form == 2) layout.add_extent(place(), bytes);
      if (form == 3) pages.push_back(static_cast<std::uint32_t>(input_.below(4)));
    }
    if (form == 3) {
      layout.pages = memory::PageVector(std::move(pages));
      layout.page_stride = input_.pick<std::uint64_t>({bytes, 0, 8, 512});
      layout.layers = 1 + input_.below(3);
      layout.layer_stride =
          input_.pick<std::uint64_t>({0, 64, shape.parts.back().start - shape.parts[0].start});
      layout.counterpart = {
          .buffers = input_.below(4),
          .buffer_bytes = input_.pick<std::uint64_t>({0, shape.parts[0].length, 64, UINT64_MAX})};
    }
    layout.measure();
    return layout;
  }

  Frame ask() {
    const memory::RegionDescriptor& shape = input_.pick(stage_.exposed).region->descriptor;
    wire::RmaHeader head{.request = ++names_,
                         .region = name_of(shape.key),
                         .verb = static_cast<wire::Verb>(input_.below(5) / 2),
                         .flags = static_cast<std::uint8_t>(input_.below(4))};
    const bool atomic = head.verb == wire::Verb::atomic;
    const memory::Layout layout = layout_in(shape, atomic);
    if (layout.bytes > 8192) head.flags &= wire::request_flag::notify;
    std::size_t payload =
        head.verb == wire::Verb::write && head.has(wire::request_flag::inline_payload)
            ? layout.bytes
            : 0;
    if (atomic) {
      head.atomic_op = static_cast<std::uint8_t>(input_.below(10));
      head.atomic_type = static_cast<std::uint8_t>(input_.below(7));
      const memory::Arithmetic arithmetic{.op = AtomicOp{head.atomic_op},
                                          .type = AtomicType{head.atomic_type}};
      // An unknown one ends the channel.
      if (!arithmetic.is_known() && !input_.one_in(8)) head.atomic_op = head.atomic_type = 0;
      payload = layout.bytes * memory::Arithmetic{.op = AtomicOp{head.atomic_op}}.inputs();
    }
    Frame frame = frame_of(head);
    append_layout(frame.body, layout);
    frame.body.resize(frame.body.size() + payload, plain);
    return frame;
  }

  Frame answer(const engine::Channel& channel) {
    const auto& orphans = channel.rma.orphans;
    if (!orphans.empty() && input_.one_in(2))
      return frame_of(wire::Answer{input_.pick(orphans).first, verdict()});
    const Op* const op = find(channel, [](const Op& any) { return any.state == State::requested; });
    if (op == nullptr) return {};
    const engine::RmaOp& job = *op->rma;
    const bool may_succeed = job.travels_inline || job.landed || op->transfer->all_left;
    Frame frame = frame_of(wire::Answer{op->id(), may_succeed ? verdict() : wire::Verdict{1}});
    if (job.travels_inline && job.verb != wire::Verb::write)
      frame.body.resize(frame.body.size() + job.here.bytes, plain);
    return frame;
  }

  Frame about_served(const engine::Channel& channel) {
    const Op* const op = find(channel, [](const Op& any) { return any.state == State::serving; });
    if (op == nullptr) return {};
    if (op->rma->verb == wire::Verb::write)
      return frame_of(wire::Finish{op->remote_id, wire::Verdict{1}});
    return input_.one_in(2) ? frame_of(wire::Repeat{op->remote_id, unit_below(op->capacity)})
                            : frame_of(wire::Finish{op->remote_id, verdict()});
  }

  Frame found() {
    Frame frame = frame_of(wire::Found{verdict(), input_.one_in(4) ? 0U : 1U});
    append_bytes(frame.body, rogue_key(input_));
    return frame;
  }

  Frame share(const engine::Channel& channel) {
    const Op* const op = find(channel, [](const Op& any) {
      return any.state == State::awaiting && any.transfer && any.transfer->claims;
    });
    if (op == nullptr) return {};
    return frame_of(wire::Share{op->id(),
                                {.address = 4096,
                                 .length = op->capacity,
                                 .piece_bytes = std::min<std::size_t>(op->capacity, 4096)}});
  }

  Frame invitation() {
    const memory::RegionDescriptor& shape = input_.pick(stage_.exposed).region->descriptor;
    const memory::Layout layout = layout_in(shape, false);
    Frame frame = frame_of(wire::Invitation{.region = name_of(shape.key),
                                            .ticket = {},
                                            .piece_bytes = 1 + input_.below(layout.bytes - 1),
                                            .reads = static_cast<std::uint32_t>(input_.below(2))});
    append_layout(frame.body, layout);
    append_layout(frame.body, test::stretch_layout(input_.byte(), layout.bytes));
    append_bytes(frame.body, rogue_key(input_));
    return frame;
  }

  Frame chunk_ack(const engine::LinkState& port) {
    Frame frame{.type = Type::chunk_ack};
    for (const engine::InflightChunk& flight : port.stream.estimator.inflight()) {
      if (frame.body.size() < 256 && !input_.one_in(4)) append(frame.body, flight.chunk);
    }
    return frame;
  }

  Frame rare(const engine::Channel& channel) {
    const wire::QpRequest call{.epoch = channel.wireup.epoch, .lane = lanes::first_rdma};
    switch (input_.below(12)) {
      case 0:
      case 1:
        if (channel.tag.open_rts.empty()) return {};
        return frame_of(wire::Cancel{input_.pick(channel.tag.open_rts).first});
      case 2:
        return frame_of(wire::LinkClosed{input_.pick(channel.wireup.lanes).epoch - input_.below(2),
                                         input_.below(2)});
      case 3:
        return frame_of(wire::Lookup{name_of(input_.pick(stage_.exposed).region->descriptor.key)});
      case 4:
        return frame_of(wire::Notification{.value = 1, .follows_transfer = input_.below(2)});
      case 5:
        return frame_of(wire::Taken{channel.rma.notifications_out});
      case 6:
        return {Type::probe, bytes_of(wire::Chunk{.offset = names_})};
      case 7:
        return {Type::qp_request, bytes_of(call, plain)};
      case 8:
        return {Type::qp_reply, bytes_of(call, plain)};
      case 9:
        return frame_of(wire::Share{.send = any_op(), .destination = {}});
      case 10:
        return {static_cast<Type>(input_.below(43)), Buffer(8 * input_.below(12))};
      default:
        return {.flags = wire::flag::ack_now};
    }
  }

  Stage& stage_;
  Input& input_;
  std::uint64_t names_ = 0;               // of its own sends and asks
  std::array<wire::Rts, 4> envelopes_{};  // some of its latest
};

}  // namespace polyrail::fuzz
