#include "models/sim_rail.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace polyrail::sim {
namespace {

using Cable = Network::Cable;
using std::chrono::microseconds;

constexpr rail::Traits sim_traits{.max_frame = max_frame,
                                  .max_chunk = max_frame - wire::chunk_unit};
constexpr std::uint32_t first_lane = 16;
constexpr std::size_t max_in_flight = 24;
constexpr Duration suspect_after = std::chrono::milliseconds(20);

struct Packet {
  std::uint64_t number = 0;
  Time due{};
  std::vector<std::byte> bytes;
  std::optional<wire::Chunk> chunk;
  std::vector<Bytes> unread;  // the sender's own memory, until the packet arrives or is withdrawn
  std::uint64_t owner = 0;

  void read() {
    if (unread.empty()) return;
    bytes.resize(total_bytes(unread));
    gather(bytes.data(), unread);
    unread.clear();
  }
};

// One direction of a link.
struct Pipe {
  std::vector<Packet> packets;
  std::uint64_t sent = 0;
  bool ended = false;
};

void insist(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(std::string("the rail interface was misused: ") + rule);
}

}  // namespace

class SimLink final : public rail::Link {
 public:
  SimLink(SimRail& rail, std::size_t cable) : network_(rail.network_), cable_(cable) {
    traits = sim_traits;
    traffic = &rail.traffic[cable];
  }
  ~SimLink() override { close(); }

  void dial(std::uint64_t identity) {
    dialling_ = identity;
    answer_at_ = arrival();
  }

  std::byte* reserve(std::size_t length) override {
    insist(!closed && length <= max_frame, "a frame that is too long, or on a closed link");
    if (out_->packets.size() >= max_in_flight) return nullptr;
    reserved_.assign(length, std::byte{0xee});
    return reserved_.data();
  }

  bool commit(std::size_t length, bool /*more*/) override {
    insist(length == reserved_.size(), "a commit that was not reserved");
    post({.bytes = std::exchange(reserved_, {}), .chunk = {}, .unread = {}});
    return false;
  }

  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                  std::uint64_t owner) override {
    insist(!closed && total_bytes(parts) <= traits.max_chunk, "an impossible chunk");
    if (out_->packets.size() >= max_in_flight) return false;
    post({.bytes = {}, .chunk = chunk, .unread = {parts.begin(), parts.end()}, .owner = owner});
    return true;
  }

  void withdraw(std::uint64_t owner) noexcept override {
    for (Packet& packet : out_->packets) {
      if (packet.owner == owner) packet.read();
    }
    if (landing_.owner == owner) half_landed_.reset();
  }

  bool healthy() override { return network_.now() - heard_at_ < suspect_after; }

  void close() noexcept override {
    if (std::exchange(closed, true)) return;
    for (Packet& packet : out_->packets) packet.read();
    out_->ended = true;
  }

  bool poll(rail::Sink& sink) {
    const Cable cable = network_.state(cable_);
    if (closed || cable == Cable::silent) return false;
    heard_at_ = network_.now();
    if (dialling_) return network_.now() >= answer_at_ && finish_dialling(sink, cable);
    if (std::exchange(accepted_, false)) {
      sink.on_accepted(*this);
      return true;
    }
    if (cable == Cable::severed && !broken_) sever();
    const bool worked = deliver(sink);
    if (closed || !(in_->ended || broken_) || !in_->packets.empty() || half_landed_) return worked;
    // The two ends learn of it at different times.
    if (!lost_at_) lost_at_ = arrival();
    return network_.now() >= *lost_at_ ? lose(sink, rail::Loss::broken) : worked;
  }

  bool closed = false;

 private:
  Time arrival() { return network_.now() + microseconds(5 + network_.below(200)); }

  void post(Packet packet) {
    packet.number = out_->sent++;
    packet.due = arrival();
    if (broken_ || out_->ended) {
      ++network_.swallowed;
    } else {
      out_->packets.push_back(std::move(packet));
    }
  }

  void sever() {
    broken_ = in_->ended = true;
    network_.swallowed +=
        std::erase_if(in_->packets, [&](const Packet&) { return network_.below(3) != 0; });
    half_landed_.reset();
  }

  bool lose(rail::Sink& sink, rail::Loss loss) {
    sink.on_lost(*this, loss, "sim: the link failed");
    close();
    return true;
  }

  bool finish_dialling(rail::Sink& sink, Cable cable) {
    const auto host = network_.hosts.find(*dialling_);
    dialling_.reset();
    if (cable == Cable::severed) return lose(sink, rail::Loss::broken);
    if (host == network_.hosts.end()) return lose(sink, rail::Loss::absent);
    SimLink& far = host->second->add_link(cable_);
    far.in_ = out_;
    far.out_ = in_;
    far.accepted_ = true;
    sink.on_connected(*this);
    return true;
  }

  bool deliver(rail::Sink& sink) {
    bool worked = half_landed_.has_value();
    if (half_landed_) {
      const Packet packet = *std::exchange(half_landed_, std::nullopt);
      scatter(landing_.parts, packet.bytes.data());
      sink.on_landed(*this, packet.chunk.value_or(wire::Chunk{}), packet.bytes.size());
    }
    while (!closed && !half_landed_) {
      const auto next = std::ranges::min_element(in_->packets, {}, &Packet::due);
      if (next == in_->packets.end() || next->due > network_.now()) break;
      if (next != in_->packets.begin()) ++network_.overtakes;
      Packet packet = std::move(*next);
      in_->packets.erase(next);
      worked = true;
      if (packet.chunk) {
        begin_landing(sink, *packet.chunk, packet);
      } else if (!sink.on_frame(*this, packet.bytes)) {
        break;
      }
    }
    return worked;
  }

  void begin_landing(rail::Sink& sink, wire::Chunk chunk, Packet& packet) {
    packet.read();
    landing_.parts.clear();
    sink.on_chunk(*this, chunk, packet.bytes.size(), landing_);
    if (landing_.parts.empty()) return;
    insist(total_bytes(landing_.parts) == packet.bytes.size(), "a landing of the wrong length");
    half_landed_ = std::move(packet);
  }

  Network& network_;
  std::size_t cable_;
  std::shared_ptr<Pipe> in_ = std::make_shared<Pipe>();
  std::shared_ptr<Pipe> out_ = std::make_shared<Pipe>();
  std::vector<std::byte> reserved_;
  std::optional<std::uint64_t> dialling_;
  Time answer_at_{};
  Time heard_at_ = network_.now();
  std::optional<Time> lost_at_;
  bool accepted_ = false;
  bool broken_ = false;
  rail::Landing landing_;
  std::optional<Packet> half_landed_;
};

SimRail::SimRail(Network& network, std::uint64_t identity)
    : network_(network), identity_(identity) {
  for (std::size_t cable = 0; cable < network.cables(); ++cable) {
    traffic.push_back({.name = "sim:" + std::to_string(cable)});
  }
  network.hosts[identity] = this;
}

SimRail::~SimRail() { network_.hosts.erase(identity_); }

rail::Traits SimRail::traits() const { return sim_traits; }

std::vector<rail::Lane> SimRail::lanes(const wire::Card& /*peer*/) const {
  std::vector<rail::Lane> all;
  for (std::uint32_t cable = 0; cable < network_.cables(); ++cable) {
    all.push_back({.id = first_lane + cable, .tier = rail::lanes::network.tier});
  }
  return all;
}

SimLink& SimRail::add_link(std::size_t cable) {
  return *links_.emplace_back(std::make_unique<SimLink>(*this, cable));
}

std::vector<rail::Link*> SimRail::connect(const wire::Card& peer, rail::Lane lane) {
  SimLink& link = add_link(lane.id - first_lane);
  link.dial(peer.identity);
  return {&link};
}

bool SimRail::poll(rail::Sink& sink) {
  std::erase_if(links_, [](const auto& link) { return link->closed; });
  bool worked = false;
  // NOLINTNEXTLINE(modernize-loop-convert): the sink may add links
  for (std::size_t i = 0; i < links_.size(); ++i) worked |= links_[i]->poll(sink);
  return worked;
}

}  // namespace polyrail::sim
