// A rail with no I/O. A link either has a twin on another such rail, and is reliable; or its far
// end is the fuzzer, which decides what arrives, when it has room and when it fails.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <optional>

#include "engine/dispatch.h"
#include "fuzz/fuzz.h"
#include "rail/rail.h"

namespace polyrail::fuzz {

// The fake rail has a lane of each role. The second of a role has the next id.
namespace lanes {
inline constexpr rail::Lane shm{rail::lane_id(rail::Role::fixed, 'f', 1), rail::Tier::memory};
inline constexpr rail::Lane loopback{rail::lane_id(rail::Role::fixed, 'f', 2), rail::Tier::host};
inline constexpr rail::Lane network{rail::lane_id(rail::Role::any_route, 'f', 3)};
inline constexpr std::uint32_t first_pair = rail::lane_id(rail::Role::pair, 'f');
inline constexpr std::uint32_t first_rdma = rail::lane_id(rail::Role::introduced, 'f');
}  // namespace lanes

// Pins nothing, and counts.
struct FakeDevice final : memory::Registrar {
  [[nodiscard]] Facts facts() const noexcept override { return {.name = "fake", .cost = {}}; }
  int pin(ConstBytes /*range*/, Access /*access*/, memory::Pin& made) noexcept override {
    if (refuses) return ENOMEM;
    made.key = ++pins;
    return 0;
  }
  void unpin(const memory::Pin& /*pin*/) noexcept override { --pins; }

  std::uint64_t pins = 0;
  bool refuses = false;
  memory::RegistrationCache cache{*this, "it is a fake"};
  memory::GpuPins gpu{*this};
  rail::Lender lender{.pinner = {.host = cache, .gpu = gpu}};
};

class FakeLink final : public rail::Link {
 public:
  struct Leaving {
    std::vector<Bytes> parts;
    std::uint64_t owner = 0;
  };
  struct Parcel {
    Buffer bytes;
    std::optional<wire::Chunk> chunk{};
  };

  FakeLink(const rail::Traits& given, engine::Engine& engine) : Link(given), engine_(engine) {}

  std::byte* reserve(std::size_t length) override {
    check(!closed && traits.lossless && length <= traits.max_frame,
          "a frame of {} bytes cannot be made here", length);
    if (is_busy()) return nullptr;
    frame_ = Buffer(length, hidden);
    return frame_.data();
  }

  rail::Sent send(ConstBytes frame, bool /*more*/) override {
    check(!closed && frame.size() >= sizeof(wire::Header) && frame.size() <= traits.max_frame,
          "a frame of {} bytes cannot be sent", frame.size());
    check(frame.data() != frame_.data() || frame.size() == frame_.size(), "a frame has no room");
    if (is_busy()) return rail::Sent::busy;
    check(!has_hidden(frame), "a frame shows what the peer may not read");
    unread_ += frame.size();
    last_frame.assign(frame.begin(), frame.end());
    if (twin != nullptr) twin->inbox.push_back({.bytes = last_frame});
    if (on_send) on_send(last_frame);
    frame_ = Buffer();
    return rail::Sent::left;
  }

  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner,
                  const rail::Pins& pins) override {
    if (!take_chunk(parts)) return false;
    if (!pins.keys.empty()) {
      check(lender != nullptr && pins.keys.size() == parts.size() &&
                parts.size() <= rail::max_lent_parts,
            "a loan has the wrong keys");
      loans_.push_back(pins.hold);
    } else if (twin != nullptr) {
      twin->inbox.push_back({.bytes = Buffer(total_bytes(parts)), .chunk = chunk});
      gather(twin->inbox.back().bytes.data(), parts);
    } else {
      leaving_.push_back({.parts = {parts.begin(), parts.end()}, .owner = owner});
    }
    return true;
  }

  void withdraw(std::uint64_t owner) noexcept override {
    std::erase_if(leaving_, [&](const Leaving& chunk) { return chunk.owner == owner; });
    if (arriving_ && arriving_->owner == owner) arriving_->drop();
    for (rail::Landing& fetch : fetches_) {
      if (fetch.owner == owner) fetch.drop();
    }
    if (on_withdraw) on_withdraw(owner);
  }

  [[nodiscard]] rail::Health health(Time /*now*/, bool /*in_doubt*/) override { return state; }

  void close() noexcept override {
    closed = true;
    leaving_.clear();
    loans_.clear();
    arriving_.reset();
    fetches_.clear();
    if (twin != nullptr) std::exchange(twin, nullptr)->orphan();
  }

  // What follows is the far end's, and runs within the rail's poll().

  // Chunks are read as late as the rail interface allows.
  void drain() {
    for (const Leaving& chunk : leaving_) check_readable(chunk.parts);
    leaving_.clear();
    loans_.clear();
    unread_ = 0;
  }

  void deliver(rail::Sink& sink, ConstBytes frame) {
    end_chunk(sink);
    if (closed || (traits.lossless && deliver_by_ring(frame))) return;
    // In an allocation of its own size, so that the sanitizer sees a read past its end.
    sink.on_frame(*this, Buffer(frame.begin(), frame.end()));
  }

  void begin_chunk(rail::Sink& sink, const wire::Chunk& chunk, std::size_t length, bool lent) {
    end_chunk(sink);
    if (closed) return;
    rail::Landing next{.chunk = chunk, .length = length, .lent = lent};
    sink.on_chunk(*this, next);
    const std::vector<Bytes>& parts = next.parts;
    check(parts.empty() || total_bytes(parts) == length, "a chunk's place has the wrong length");
    if (closed) return;
    if (lent) {
      fetches_.push_back(std::move(next));
    } else {
      arriving_ = std::move(next);
    }
  }

  void end_chunk(rail::Sink& sink) {
    if (arriving_) sink.before_landing(*this);
    if (const auto chunk = std::exchange(arriving_, std::nullopt)) {
      for (const Bytes part : chunk->parts) fill(part, plain);
      sink.on_landed(*this, *chunk);
    }
  }

  void end_fetch(rail::Sink& sink) {
    if (fetches_.empty()) return;
    sink.before_landing(*this);
    const rail::Landing fetch = std::move(fetches_.front());
    fetches_.pop_front();
    for (const Bytes part : fetch.parts) fill(part, plain);
    sink.on_landed(*this, fetch);
  }

  void lose(rail::Sink& sink, rail::Loss loss) {
    if (closed) return;
    close();
    sink.on_lost(*this, loss, "the fuzzer said so");
  }

  FakeLink* twin = nullptr;
  std::deque<Parcel> inbox;  // from the twin
  bool has_twin = false;     // or had
  bool announced = false;
  bool dialled = false;
  bool closed = false;
  bool stalled = false;
  rail::Health state;
  Buffer last_frame;
  std::function<void(ConstBytes)> on_send;
  std::function<void(std::uint64_t)> on_withdraw;

 private:
  static constexpr std::size_t most_unread = std::size_t{128} << 10U;

  [[nodiscard]] bool is_busy() const { return !has_twin && (stalled || unread_ >= most_unread); }
  void orphan() { twin = nullptr; }

  static void check_readable(std::span<const Bytes> parts) {
    for (const Bytes part : parts) check(!has_hidden(part), "a chunk shows what it may not");
  }

  bool take_chunk(std::span<const Bytes> parts) {
    const std::size_t length = total_bytes(parts);
    check(!closed && length != 0 && length <= traits.max_chunk, "a chunk cannot be sent");
    if (is_busy()) return false;
    check_readable(parts);
    unread_ += std::max(length + (16 * parts.size()), most_unread / 64);
    return true;
  }

  // As a ring carries an eager frame that is not retained: with no header.
  bool deliver_by_ring(ConstBytes frame) {
    if (frame.size() < sizeof(wire::Header)) return false;
    const auto header = load<wire::Header>(frame.data());
    if (header.type != wire::Type::eager || header.flags > rail::record_flags) return false;
    engine::Dispatch(engine_).on_message(*this, header.flags,
                                         Buffer(frame.begin() + sizeof header, frame.end()));
    return true;
  }

  engine::Engine& engine_;
  Buffer frame_;
  std::size_t unread_ = 0;
  std::vector<Leaving> leaving_;
  std::vector<std::shared_ptr<const void>> loans_;
  std::optional<rail::Landing> arriving_;
  std::deque<rail::Landing> fetches_;
};

class FakeRail final : public rail::Rail {
 public:
  FakeRail(const rail::Traits& given, engine::Engine& engine) : Rail(given), engine_(engine) {}

  void describe(wire::AddressInfo& /*own*/) const override {}

  [[nodiscard]] std::vector<rail::Lane> lanes(const wire::AddressInfo& peer,
                                              bool with_pairs) const override {
    std::vector<rail::Lane> found;
    if (peer.shm) found.push_back(lanes::shm);
    if (peer.port != 0) found.push_back(lanes::network);
    if (!peer.rdma.empty()) found.push_back({lanes::first_rdma, rail::Tier::device});
    if (with_pairs && peer.ips.size() >= 2)
      found.insert(found.end(), {{lanes::first_pair}, {lanes::first_pair + 1}});
    return found;
  }

  std::vector<rail::Link*> connect(const wire::AddressInfo& /*peer*/, rail::Lane lane) override {
    FakeLink& link = add(lane.id);
    link.dialled = true;
    if (far != nullptr) {
      link.twin = &far->add(lane.id);
      link.twin->twin = &link;
      link.has_twin = link.twin->has_twin = true;
      link.direct = link.twin->direct = nullptr;
    }
    return {&link};
  }

  rail::Link* answer(wire::AddressInfo& /*peer*/, rail::Lane lane,
                     ConstBytes introduction) override {
    return introduction.empty() ? nullptr : &add(lane.id);
  }

  bool poll(rail::Sink& sink) override {
    links.remove_if([](const FakeLink& link) { return link.closed; });
    bool worked = false;
    for (FakeLink& link : links) {
      if (link.has_twin) worked |= poll_twinned(sink, link);
    }
    if (const auto act = std::exchange(next_act, nullptr)) act(sink);
    return worked;
  }

  // Of the kind that such a lane has.
  FakeLink& add(std::uint32_t lane) {
    FakeLink& link = links.emplace_back(traits, engine_);
    link.traits.lossless = lane == lanes::shm.id;
    link.traffic = &traffic[lane % traffic.size()];
    link.route = lane;
    link.node = static_cast<int>(lane % 2);
    if (rail::role_of(lane) == rail::Role::introduced) {
      link.traits.offloaded = link.traits.low_latency = link.traits.lends = true;
      link.lender = lender;
      link.introduction = ConstBytes(&plain, lender != nullptr ? 1 : 0);
    }
    if (link.traits.lossless) link.direct = path;
    if (link.direct != nullptr) link.neighbour = neighbour;
    return link;
  }

  std::list<FakeLink> links;
  std::array<rail::Traffic, 2> traffic{{{.name = "fake:0"}, {.name = "fake:1"}}};
  FakeRail* far = nullptr;  // where its dials arrive, unless at the fuzzer
  rail::Lender* lender = nullptr;
  rail::DirectPath* path = nullptr;
  std::shared_ptr<rail::Neighbour> neighbour;  // the peer of that path
  std::function<void(rail::Sink&)> next_act;

 private:
  static bool poll_twinned(rail::Sink& sink, FakeLink& link) {
    const bool fresh = !std::exchange(link.announced, true);
    const bool worked = fresh || !link.inbox.empty();
    if (fresh && !link.closed) sink.on_opened(link);
    for (rail::Landing landing; !link.closed && !link.inbox.empty(); link.inbox.pop_front()) {
      const FakeLink::Parcel& parcel = link.inbox.front();
      if (parcel.chunk) {
        rail::land_whole(sink, link, *parcel.chunk, parcel.bytes, landing);
      } else {
        link.deliver(sink, parcel.bytes);
      }
    }
    if (link.twin == nullptr) link.lose(sink, rail::Loss::broken);
    return worked;
  }

  engine::Engine& engine_;
};

}  // namespace polyrail::fuzz
