// The target for the packets of an RDMA link: how they become frames, chunks and reads. The iface
// needs a device, which is the model's, but no packet goes through it.
#include <list>

#include "fuzz/fuzz.h"
#include "models/rdma/controls.h"
#include "rail/rdma/devices.h"
#include "rail/rdma/iface.h"

namespace polyrail::fuzz {
namespace {

namespace packet = wire::packet;
namespace rdma = rail::rdma;

constexpr std::size_t packet_bytes = 512;

class ScriptedIface final : public rdma::Iface {
 public:
  explicit ScriptedIface(const rdma::Site& where)
      : Iface(where,
              {.packet_bytes = packet_bytes, .slots = 16, .completions = 16, .receives = 16}) {}

  using Iface::add_link;

  rail::Link& dial(const wire::AddressInfo& /*peer*/, const wire::RdmaPort& /*far_port*/) override {
    throw sim::Broken("nothing is ever dialled");
  }
  rail::Link* answer(wire::RdmaPort& /*far_port*/, ConstBytes /*introduction*/) override {
    return nullptr;
  }
  bool poll(rail::Sink& sink) override {
    return poll_with(sink, [](const ibv_wc& /*arrival*/) { return true; });
  }
  bool reap() noexcept override { return false; }
};

// Its requests end when the input says so, and a read gives plain bytes.
class ScriptedLink final : public rdma::PacketLink {
 public:
  ScriptedLink(rdma::Iface& iface, const packet::Capacity& theirs, std::size_t longest_read)
      : PacketLink(iface, 0) {
    establish(theirs, longest_read);
  }

  using PacketLink::is_established;
  using PacketLink::take_packet;

  void flush() noexcept override {}
  bool is_spent(Time /*now*/) noexcept override { return is_idle(); }

  void end_requests(std::size_t most, bool done) {
    for (; most != 0 && !ready_.empty(); --most) {
      rdma::Slot& slot = *ready_.first();
      if (slot.errand == rdma::Errand::read && done) std::fill_n(slot.to, slot.length, plain);
      if (slot.errand == rdma::Errand::packet) {
        check(slot.length <= packet_bytes && !has_hidden({slot.bytes, slot.length}),
              "a packet is too long, or shows what it may not");
      }
      release(slot, done);
    }
  }

 private:
  void cut_off() noexcept override { end_requests(SIZE_MAX, false); }
  void stop_dropped_reads() noexcept override {}
  void probe() noexcept override {}
  bool poll_rail(rail::Sink& /*sink*/) override { return false; }
};

// Gives each chunk a place in two parts, and watches what becomes of it.
class Receiver final : public rail::Sink {
 public:
  explicit Receiver(Input& input) : input_(input) {}

  void withdraw(rail::Link& link, std::size_t owner) {
    link.withdraw(owner);
    if (owner < places_.size()) reuse(places_[owner]);
  }
  void withdraw_any(rail::Link& link) { withdraw(link, input_.below(places_.size() + 1)); }

  // The link has gone.
  void end() {
    for (Place& place : places_) reuse(place);
    over_ = true;
  }
  void verify() const {
    for (const Place& place : places_) {
      for (const Buffer& part : place.parts) check(is_all(part, hidden), "bytes landed late");
    }
  }

 private:
  struct Place {
    std::array<Buffer, 2> parts;
    bool open = true;
  };

  static void reuse(Place& place) {
    if (!std::exchange(place.open, false)) return;
    for (Buffer& part : place.parts) fill(part, hidden);
  }

  void give_place(std::size_t length, rail::Landing& landing) {
    check(!over_ && length != 0 && length <= wire::max_chunk_bytes, "a chunk is impossible");
    if (length > 20'000 || input_.one_in(8)) return;
    landing.owner = places_.size();
    const std::size_t cut = input_.below(length);
    Place& place = places_.emplace_back(Place{{Buffer(cut, hidden), Buffer(length - cut, hidden)}});
    for (Buffer& part : place.parts) {
      if (!part.empty()) landing.parts.emplace_back(part);
    }
  }

  void take_place(std::size_t owner) {
    Place& place = places_.at(owner);
    check(!over_ && place.open && std::ranges::none_of(place.parts, has_hidden),
          "a chunk landed twice, late or in part");
    reuse(place);
  }

  void on_opened(rail::Link& /*link*/) override {}
  bool on_frame(rail::Link& link, ConstBytes frame) override {
    check(!over_ && frame.size() <= wire::max_frame_bytes && !has_hidden(frame),
          "a frame is late, too long, or not the peer's");
    if (input_.one_in(64)) {
      link.close();
      end();
    }
    return true;
  }
  void on_chunk(rail::Link& /*link*/, rail::Landing& landing) override {
    give_place(landing.length, landing);
  }
  void on_landed(rail::Link& /*link*/, const rail::Landing& landing) override {
    if (!landing.is_dropped()) take_place(landing.owner);
  }
  void on_lost(rail::Link& link, rail::Loss /*loss*/, std::string_view why) override {
    check(!over_ && !why.empty(), "a link is lost twice, or for no reason");
    link.close();
    end();
  }

  Input& input_;
  std::deque<Place> places_;  // by owner
  bool over_ = false;
};

struct ModelledPort {
  ModelledPort() { test::rdma::controls().add_device({}); }
};

struct IdleRail final : rail::Pollable {
  bool poll(rail::Sink& /*sink*/) override { return false; }
};

// Made once: no link leaves anything behind in it.
struct Premises : ModelledPort {
  const Settings settings;
  const Log log{LogLevel::off};
  memory::RegionTable regions;
  os::Poller poller;
  std::deque<rail::Traffic> traffic;
  const rail::Services services{settings, log, regions, poller, traffic};
  const rdma::Devices devices{settings};
  memory::RegistrationCache cache{*devices.nics().at(0), "it is not needed"};
  IdleRail idle_rail;
  rail::PollFlag needs_poll{idle_rail};
  ScriptedIface iface{
      {services, *devices.ports().at(0), cache, services.add_traffic("model"), needs_poll}};
};

// Cuts possible messages into packets, and spoils a few.
class PacketSource {
 public:
  explicit PacketSource(Input& input) : input_(input) {}

  Buffer next() {
    if (input_.one_in(16)) {
      const ConstBytes raw = input_.take(input_.below(48));
      Buffer bytes(raw.begin(), raw.end());
      std::ranges::replace(bytes, hidden, plain);
      return bytes;
    }
    taken_ += static_cast<std::uint16_t>(input_.below(3));
    packet::Head head{.taken = taken_};
    if (input_.one_in(16))
      return bytes_of(packet::Head{.kind = packet::Kind::credit, .taken = taken_});
    if (rest_.empty()) begin_message(head);
    const std::size_t most = input_.one_in(8) ? 16 + input_.byte() : packet_bytes - sizeof head;
    const ConstBytes body = rest_.first(std::min(rest_.size(), most));
    rest_ = rest_.subspan(body.size());
    if (input_.one_in(64)) head.length += static_cast<std::uint32_t>(input_.awkward());
    Buffer bytes = bytes_of(head);
    append_bytes(bytes, body);
    return bytes;
  }

 private:
  void begin_message(packet::Head& head) {
    using packet::Kind;
    head.kind = input_.pick({Kind::frame, Kind::frame, Kind::chunk, Kind::chunk, Kind::loan,
                             Kind::loan, Kind::fetched, Kind::moved});
    message_ =
        Buffer(sizeof(wire::Chunk) + 1 + input_.below(input_.pick<std::size_t>({64, 2000})), plain);
    if (head.kind == Kind::fetched) message_ = bytes_of(input_.one_in(8) ? 1U : 0U);
    if (head.kind == Kind::moved) message_ = bytes_of(packet::QueuePair{});
    if (head.kind == Kind::loan) {
      message_.resize(sizeof(wire::Chunk));
      do {
        const std::uint64_t length = input_.one_in(32) ? input_.awkward() : 1 + input_.below(1500);
        append(message_, packet::Extent{.length = static_cast<std::uint32_t>(length)});
      } while (input_.one_in(2));
    }
    head.length = static_cast<std::uint32_t>(message_.size());
    rest_ = message_;
  }

  Input& input_;
  Buffer message_;
  ConstBytes rest_;
  std::uint16_t taken_ = 0;
};

void send_something(Input& input, ScriptedLink& link, Bytes payload) {
  const std::array parts{payload.first(1 + input.below(payload.size()))};
  if (input.one_in(3)) {
    link.send_chunk({}, parts, input.below(4), {});
  } else if (input.one_in(2)) {
    link.send_chunk({}, parts, 0, {.keys = {1}});
  } else {
    link.send(parts[0], false);
  }
}

void run_packets(ConstBytes bytes) {
  static Premises premises;
  ScriptedIface& iface = premises.iface;
  const std::size_t spare = iface.slots.spare();
  Input input(bytes);
  packet::Capacity theirs{.packet_bytes = input.pick({4096U, 256U}),
                          .window = input.pick({16U, 1U, 1024U})};
  if (input.one_in(16))
    *input.pick({&theirs.packet_bytes, &theirs.window}) =
        static_cast<std::uint32_t>(input.awkward());
  auto& link = iface.add_link<ScriptedLink>(iface, theirs,
                                            input.pick<std::size_t>({1U << 20U, 100, 1000, 0}));
  Receiver receiver(input);
  PacketSource source(input);
  Buffer payload(2000, plain);
  for (int step = 0; step < 500 && !input.empty() && link.is_established() && !link.is_closed();
       ++step) {
    const std::uint64_t choice = input.below(16);
    if (choice < 9) link.take_packet(receiver, source.next());
    if (choice == 9) receiver.withdraw_any(link);
    if (choice == 10) send_something(input, link, payload);
    if (choice == 11 || choice == 12) link.end_requests(input.below(16), true);
    if (choice > 12) iface.poll(receiver);
  }
  link.close();
  receiver.end();
  link.end_requests(SIZE_MAX, true);
  iface.poll(receiver);
  receiver.verify();
  check(iface.slots.spare() == spare, "a link kept a slot");
}

}  // namespace

const Target packets_target{"packets", run_packets, [] { return random_scripts(100, 600); }};

}  // namespace polyrail::fuzz
