#include "rail/self/self_rail.h"

#include "base/byte_queue.h"
#include "base/bytes.h"
#include "base/scattered.h"
#include "rail/link_store.h"
#include "rail/self/self_gpu_path.h"

namespace polyrail::rail {
namespace {

constexpr Traits self_traits{.max_frame = 32 << 10, .max_chunk = 64 << 10, .lossless = true};
// The queue is small enough to stay in the cache between the two copies.
constexpr std::size_t queue_limit = 128 << 10;

struct Record {
  std::uint32_t length = 0;
  std::uint32_t is_chunk = 0;
  wire::Chunk chunk{};
};

class SelfLink final : public Link, public Hook<Active>, public Hook<Retired> {
 public:
  explicit SelfLink(LinkStore<SelfLink>& store) : Link(self_traits), store_(store) {}

  std::byte* reserve(std::size_t length) override {
    if (queued_.size() >= queue_limit) return nullptr;
    return queued_.room(sizeof(Record) + length) + sizeof(Record);
  }

  Sent send(ConstBytes frame, bool /*more*/) override {
    std::byte* const room = reserve(frame.size());
    if (room == nullptr) return Sent::busy;
    if (room != frame.data()) copy_bytes(room, frame.data(), frame.size());
    add({.length = static_cast<std::uint32_t>(frame.size())});
    return Sent::left;
  }

  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t /*owner*/,
                  const Pins& /*pins*/) override {
    const std::size_t length = total_bytes(parts);
    std::byte* const room = reserve(length);
    if (room == nullptr) return false;
    gather(room, parts);
    add({.length = static_cast<std::uint32_t>(length), .is_chunk = 1, .chunk = chunk});
    return true;
  }

  void withdraw(std::uint64_t /*owner*/) noexcept override {}  // both copies are synchronous

  void close() noexcept override {
    closed_ = true;
    store_.retire(*this);
  }

  bool poll(Sink& sink) {
    if (closed_) return false;
    if (!std::exchange(connected_, true)) {
      sink.on_opened(*this);
      return true;
    }
    // The sink may send while it looks at a frame, which must not move under it.
    if (arriving_.empty()) std::swap(arriving_, queued_);
    if (arriving_.empty()) {
      leave<Active>(*this);
      return false;
    }
    while (deliver(sink) && !closed_ && !arriving_.empty()) {
    }
    return true;
  }

 private:
  void add(const Record& record) {
    store(queued_.room(sizeof record + record.length), record);
    queued_.grow(sizeof record + record.length);
    store_.activate(*this);
  }

  bool deliver(Sink& sink) {
    const auto record = load<Record>(arriving_.bytes().data());
    const Bytes body = arriving_.bytes().subspan(sizeof record, record.length);
    arriving_.pop(sizeof record + record.length);
    if (record.is_chunk == 0) return sink.on_frame(*this, body);
    land_whole(sink, *this, record.chunk, body, landing_);
    return true;
  }

  LinkStore<SelfLink>& store_;
  ByteQueue queued_;
  ByteQueue arriving_;
  Landing landing_;
  bool connected_ = false;
  bool closed_ = false;
};

class SelfRail final : public Rail {
 public:
  explicit SelfRail(const Services& services) : Rail(self_traits), services_(services) {}

  void describe(wire::AddressInfo& /*own*/) const override {}

  [[nodiscard]] std::vector<Lane> lanes(const wire::AddressInfo& peer,
                                        bool /*with_pairs*/) const override {
    if (peer.identity != services_.identity) return {};
    return {{.id = lane_id(Role::fixed, 'p'), .tier = Tier::process}};
  }

  std::vector<Link*> connect(const wire::AddressInfo& /*peer*/, Lane /*lane*/) override {
    if (traffic_ == nullptr) traffic_ = &services_.add_traffic("self");
    std::vector<Link*> links(1);
    links[0] = &links_.add(links_, [&](SelfLink& link) {
      link.traffic = traffic_;
      link.gpu_path = &gpu_path_;
    });
    return links;
  }

  bool poll(Sink& sink) override {
    links_.reap();
    return links_.poll_active([&](SelfLink& link) { return link.poll(sink); });
  }

 private:
  const Services& services_;
  Traffic* traffic_ = nullptr;
  SelfGpuPath gpu_path_{services_};
  LinkStore<SelfLink> links_{needs_poll};
};

}  // namespace

std::unique_ptr<Rail> make_self_rail(const Services& services) {
  return std::make_unique<SelfRail>(services);
}

}  // namespace polyrail::rail
