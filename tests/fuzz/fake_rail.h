// A rail with no I/O. A link either has a twin on another such rail, and is reliable; or its far
// end is the fuzzer, which decides what arrives, when it has room and when it fails.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <optional>

#include "fuzz/fuzz.h"
#include "rail/rail.h"

namespace polyrail::fuzz {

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
  memory::Pinner pinner{.host = cache, .gpu = gpu};
};

class FakeLink final : public rail::Link {
 public:
  // A chunk between the two steps of its arrival.
  struct Arriving {
    wire::Chunk chunk;
    std::size_t length = 0;
    rail::Landing landing{};
  };
  struct Leaving {
    std::vector<Bytes> parts;
    std::uint64_t owner = 0;
  };
  struct Parcel {
    Buffer bytes;
    std::optional<wire::Chunk> chunk{};
  };

  std::byte* reserve(std::size_t length) override {
    check(!closed && length <= traits.max_frame, "a frame of {} bytes cannot be sent", length);
    if (is_busy()) return nullptr;
    frame_ = Buffer(length, hidden);
    return frame_.data();
  }

  bool commit(std::size_t length, bool /*more*/) override {
    check(length == frame_.size() && length >= sizeof(wire::Header), "a frame has no room");
    check(!has_hidden(frame_), "a frame shows what the peer may not read");
    unread_ += length;
    if (twin != nullptr) twin->inbox.push_back({.bytes = frame_});
    if (on_commit) on_commit(frame_);
    last_frame = std::exchange(frame_, {});
    return false;
  }

  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                  std::uint64_t owner) override {
    if (!take_chunk(parts)) return false;
    if (twin != nullptr) {
      twin->inbox.push_back({.bytes = Buffer(total_bytes(parts)), .chunk = chunk});
      gather(twin->inbox.back().bytes.data(), parts);
    } else {
      leaving_.push_back({.parts = {parts.begin(), parts.end()}, .owner = owner});
    }
    return true;
  }

  bool lend_chunk(const wire::Chunk& /*chunk*/, std::span<const Bytes> parts,
                  const rail::Pins& pins) override {
    check(pins.keys.size() == parts.size() && parts.size() <= rail::max_lent_parts,
          "a loan has the wrong keys");
    if (!take_chunk(parts)) return false;
    loans_.push_back(pins.hold);
    return true;
  }

  void withdraw(std::uint64_t owner) noexcept override {
    std::erase_if(leaving_, [&](const Leaving& chunk) { return chunk.owner == owner; });
    if (arriving_ && arriving_->landing.owner == owner) arriving_.reset();
    for (Arriving& fetch : fetches_) {
      if (fetch.landing.owner == owner) fetch.landing = {};
    }
    if (on_withdraw) on_withdraw(owner);
  }

  [[nodiscard]] memory::Pinner* pinner() noexcept override { return device; }
  [[nodiscard]] rail::DirectPath* direct() override { return has_twin ? nullptr : path; }
  [[nodiscard]] rail::Health health(Time /*now*/) override { return state; }
  [[nodiscard]] ConstBytes introduction() const noexcept override {
    return ConstBytes(&plain, device != nullptr ? 1 : 0);
  }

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
    if (closed || (traits.lossless && deliver_by_ring(sink, frame))) return;
    // In an allocation of its own size, so that the sanitizer sees a read past its end.
    sink.on_frame(*this, Buffer(frame.begin(), frame.end()));
  }

  void begin_chunk(rail::Sink& sink, const wire::Chunk& chunk, std::size_t length, bool lent) {
    end_chunk(sink);
    if (closed) return;
    Arriving next{.chunk = chunk, .length = length};
    (sink.*(lent ? &rail::Sink::on_lent : &rail::Sink::on_chunk))(*this, chunk, length,
                                                                  next.landing);
    const std::vector<Bytes>& parts = next.landing.parts;
    check(parts.empty() || total_bytes(parts) == length, "a chunk's place has the wrong length");
    if (closed) return;
    if (lent) {
      fetches_.push_back(std::move(next));
    } else if (!parts.empty()) {
      arriving_ = std::move(next);
    }
  }

  void end_chunk(rail::Sink& sink) {
    if (arriving_) sink.before_landing(*this);
    if (const auto chunk = std::exchange(arriving_, std::nullopt)) {
      for (const Bytes part : chunk->landing.parts) fill(part, plain);
      sink.on_landed(*this, chunk->chunk, chunk->length);
    }
  }

  void end_fetch(rail::Sink& sink) {
    if (fetches_.empty()) return;
    sink.before_landing(*this);
    const Arriving fetch = std::move(fetches_.front());
    fetches_.pop_front();
    for (const Bytes part : fetch.landing.parts) fill(part, plain);
    sink.on_fetched(*this, fetch.chunk, fetch.length, fetch.landing);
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
  memory::Pinner* device = nullptr;
  rail::DirectPath* path = nullptr;
  Buffer last_frame;
  std::function<void(ConstBytes)> on_commit;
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
  bool deliver_by_ring(rail::Sink& sink, ConstBytes frame) {
    if (frame.size() < sizeof(wire::Header)) return false;
    const auto header = load<wire::Header>(frame.data());
    if (header.type != wire::Type::eager || header.flags > rail::record_flags) return false;
    sink.on_message(*this, header.flags, Buffer(frame.begin() + sizeof header, frame.end()));
    return true;
  }

  Buffer frame_;
  std::size_t unread_ = 0;
  std::vector<Leaving> leaving_;
  std::vector<std::shared_ptr<const void>> loans_;
  std::optional<Arriving> arriving_;
  std::deque<Arriving> fetches_;
};

class FakeRail final : public rail::Rail {
 public:
  explicit FakeRail(const rail::Traits& traits) : traits_(traits) {}

  [[nodiscard]] rail::Traits traits() const override { return traits_; }
  void describe(wire::AddressInfo& /*own*/) const override {}

  [[nodiscard]] std::vector<rail::Lane> lanes(const wire::AddressInfo& peer) const override {
    std::vector<rail::Lane> found;
    if (peer.shm) found.push_back(rail::lanes::shm);
    if (peer.port != 0) found.push_back(rail::lanes::network);
    if (!peer.rdma.empty()) found.push_back({rail::lanes::first_rdma, rail::lanes::rdma_tier});
    return found;
  }

  [[nodiscard]] std::vector<rail::Lane> pairs(const wire::AddressInfo& peer) override {
    if (peer.ips.size() < 2) return {};
    const std::uint8_t tier = rail::lanes::network.tier;
    return {{rail::lanes::first_pair, tier}, {rail::lanes::first_pair + 1, tier}};
  }

  std::vector<rail::Link*> connect(const wire::AddressInfo& /*peer*/, rail::Lane lane) override {
    FakeLink& link = add(lane.id);
    link.dialled = true;
    if (far != nullptr) {
      link.twin = &far->add(lane.id);
      link.twin->twin = &link;
      link.has_twin = link.twin->has_twin = true;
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
    FakeLink& link = links.emplace_back();
    link.traits = traits_;
    link.traits.lossless = lane == rail::lanes::shm.id;
    link.traffic = &traffic[lane % traffic.size()];
    link.route = lane;
    link.node = static_cast<int>(lane % 2);
    if (rail::lanes::is_rdma(lane)) link.device = pinner;
    if (link.traits.lossless) link.path = path;
    return link;
  }

  std::list<FakeLink> links;
  std::array<rail::Traffic, 2> traffic{{{.name = "fake:0"}, {.name = "fake:1"}}};
  FakeRail* far = nullptr;  // where its dials arrive, unless at the fuzzer
  memory::Pinner* pinner = nullptr;
  rail::DirectPath* path = nullptr;
  std::function<void(rail::Sink&)> next_act;

 private:
  static bool poll_twinned(rail::Sink& sink, FakeLink& link) {
    const bool fresh = !std::exchange(link.announced, true);
    const bool worked = fresh || !link.inbox.empty();
    if (fresh && !link.closed) link.dialled ? sink.on_connected(link) : sink.on_accepted(link);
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

  rail::Traits traits_;
};

}  // namespace polyrail::fuzz
