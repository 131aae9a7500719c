// The one interface between the engine and a rail. A rail only moves frames and bytes.
//
// A frame arrives whole and at most once, in any order. Once a link is lost, nobody knows what
// became of the frames in flight. A rail calls its Sink only from poll(), and the sink may call
// any link from there. Nothing here blocks, and only std::bad_alloc is thrown.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/cost.h"
#include "base/immovable.h"
#include "base/list.h"
#include "base/scattered.h"
#include "base/time.h"
#include "memory/pin_set.h"
#include "rail/direct.h"
#include "rail/gpu_path.h"
#include "rail/poll_set.h"
#include "rail/ring.h"
#include "wire/address_info.h"
#include "wire/frame.h"

namespace polyrail::rail {

// Counted by the rail.
struct DeviceRingUse {
  std::uint64_t size = 0;
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
  std::uint64_t full = 0;
};

// Counted by the engine, which alone can tell payload from protocol.
struct Traffic {
  std::string name;
  std::uint64_t links = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  std::uint64_t direct = 0;
  std::uint64_t repeated = 0;
  std::uint64_t suspects = 0;  // of `links`
  std::uint64_t lost = 0;
  DeviceRingUse device_ring{};
  bool control_only = false;  // it is no rail to the application
};

struct Traits {
  std::size_t max_frame = 0;  // the most that reserve() takes
  std::size_t max_chunk = 0;  // the most that send_chunk() takes; a multiple of wire::chunk_unit
  bool lossless = false;      // keeps order, and cannot fail apart from its peer
  Cost copying{};  // of a transfer through its own buffers, to weigh a direct one against
  std::string_view advice{};  // for people, where such a link never opens
};

// As the transport's own acknowledgements show it. They go on while the peer is stopped, or does
// not read.
struct Health {
  Duration silence{};     // for how long it has waited for one in vain
  Duration round_trip{};  // of late, queues included; 0 if unknown
  Duration least_round_trip{};
  bool no_carrier = false;
  bool drained = false;  // it is known to hold nothing that the far host lacks
};

inline constexpr int any_node = -1;

// Memory that a link's device has pinned.
struct Pins {
  std::vector<std::uint64_t> keys{};  // one for each part
  // While this is kept, the parts are not given to another use, and stay pinned.
  std::shared_ptr<const void> hold{};
};

// The most in a chunk that is lent.
inline constexpr std::size_t max_lent_parts = 4096;

// The most that send_whole() takes. So many bytes can be read at any frame that it is given.
inline constexpr std::size_t max_whole_frame = 64;

class Link;
class Sink;

// The two rings of a link whose frames lie in memory that both ends map. The engine writes and
// reads messages there in place, with no call for each.
class Rings : public Hook<Polled> {
 public:
  virtual ~Rings() = default;

  // Room for a message, or null if the link is busy.
  [[gnu::always_inline]] inline std::byte* reserve(std::size_t length);
  [[gnu::always_inline]] void send_message(std::byte* body, std::uint8_t flags,
                                           std::size_t length) noexcept {
    writer.publish(body, Kind::message, length, flags);
    writer.prefetch(length);
    if (wants_waking(*peer_wake, wake::on_news)) [[unlikely]]
      ring_doorbell();
  }

  // Takes a record that is no whole message, and has been passed. Returns whether to read on.
  virtual bool take_record(Sink& sink, const RingReader::Record& record) = 0;
  virtual void ring_doorbell() noexcept = 0;

  RingReader reader;
  Link* link = nullptr;
  std::atomic<std::uint64_t>* last_head = nullptr;  // tells the peer what was read, should we die
  bool used = true;                                 // set by each read; the rail may clear it
  RingWriter writer;
  const std::atomic<std::uint32_t>* peer_wake = nullptr;
};

// What the engine keeps with a link.
class Attachment : Immovable {
 public:
  virtual ~Attachment() = default;
};

// Owned by its rail. After close() or Sink::on_lost it touches no buffer of the engine's, and
// stays valid only until the rail's poll() is next entered.
class Link : Immovable {
 public:
  virtual ~Link() = default;

  // Room for one frame, or null if the link is busy. A busy link wakes a sleeper once it has room.
  virtual std::byte* reserve(std::size_t length) = 0;
  // Sends the frame just reserved. Returns true if it is held back until Rail::flush().
  virtual bool commit(std::size_t length, bool more) = 0;

  // Both in one, with nothing held back, on an RDMA link. It declines whatever is not the common
  // case.
  virtual bool send_whole(ConstBytes /*frame*/) noexcept { return false; }

  // Sends bulk payload, perhaps only with Rail::flush(); false if the link is busy. It may go on
  // reading the parts until the peer has them all, or until withdraw(owner).
  virtual bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                          std::uint64_t owner) = 0;
  // The length of a frame that would, held before it, make the next large chunk quicker to copy.
  // 0 if none would, or the link is busy.
  [[nodiscard]] virtual std::size_t padding_for_chunk() const noexcept { return 0; }
  // Stops touching the owner's memory. A chunk on its way out still arrives whole; one on its way
  // in is dropped. To stop a fetch, this waits for the device for a moment, or loses the link.
  virtual void withdraw(std::uint64_t owner) noexcept = 0;

  // Null unless its device can move payload straight between pinned memory at the two ends.
  [[nodiscard]] virtual memory::Pinner* pinner() noexcept { return nullptr; }
  // For people, if it has no pinner although it should. Empty if a setting or the device says so.
  [[nodiscard]] virtual std::string_view why_no_pinner() const noexcept { return {}; }
  // As send_chunk(), but the far end fetches the parts by itself, and withdraw() does not stop it.
  // The link keeps the hold until the far end has done so, or no longer can.
  virtual bool lend_chunk(const wire::Chunk& /*chunk*/, std::span<const Bytes> /*parts*/,
                          const Pins& /*pins*/) {
    return false;
  }

  // Not empty if the two ends have to hear of each other by another link first. That of a dialled
  // link goes to Rail::answer(), and that of the link which this gives comes back to take_reply().
  [[nodiscard]] virtual ConstBytes introduction() const noexcept { return {}; }
  virtual void take_reply(ConstBytes /*introduction*/) {}

  // Silence is counted from the first call that finds the link waiting, at the latest.
  [[nodiscard]] virtual Health health(Time /*now*/) { return {}; }
  // For an accepted link: starts another to the peer's listener, by the same route. That one later
  // gets on_connected or on_lost. Null if the peer's address names no such route.
  virtual Link* dial_back(const wire::AddressInfo& /*peer*/) { return nullptr; }
  // Whether the far host shows that an endpoint holds this dialled link, on which nothing has
  // arrived for a while. Finding out may take several calls, which give false meanwhile.
  [[nodiscard]] virtual bool reaches_endpoint() { return false; }
  // The peer has said that this accepted link is one of a pair of interfaces. From now on it sends
  // by its own.
  virtual void keep_to_interface() noexcept {}
  // For people.
  [[nodiscard]] virtual std::string far_end() const { return {}; }
  // Null unless the two processes might reach each other's memory.
  [[nodiscard]] virtual DirectPath* direct() { return nullptr; }
  // Null unless they might reach each other's GPUs. Only a lossless link has one.
  [[nodiscard]] virtual GpuPath* gpu_path() noexcept { return nullptr; }

  // For a lossless link whose far end has gone: visits the frames that it never read.
  virtual void for_each_unread(
      const std::function<void(wire::Type, std::uint8_t flags)>& /*visit*/) const {}

  // What was committed is still sent, as far as that needs no waiting.
  virtual void close() noexcept = 0;

  Traits traits;
  Rings* rings = nullptr;      // if its frames lie in memory that the peer reads
  Traffic* traffic = nullptr;  // set by the time that the link is accepted or connected
  std::uint64_t route = 0;     // names the far end, among the links of one lane
  int node = any_node;         // the NUMA node that its device is near
  std::unique_ptr<Attachment> attachment;
};

inline std::byte* Rings::reserve(std::size_t length) {
  std::byte* const room = writer.try_reserve(length);
  return room != nullptr ? room : link->reserve(length);
}

enum class Loss : std::uint8_t {
  broken,     // it ended, or never opened
  absent,     // the far host itself answered that nobody listens there
  died,       // it ended although the far endpoint never closed it; only if it is lossless
  crowded,    // it could not open just now, for a limit that passes by itself
  malformed,  // the far end broke the rail's framing
};

// Where the payload of a chunk goes.
struct Landing {
  std::vector<Bytes> parts;  // exactly the chunk's length; left empty to drop it
  std::uint64_t owner = 0;
  CacheHint cache_hint = CacheHint::warm;
  Pins pins{};  // of a lent chunk; with no keys, it is fetched through the link's buffers
};

class Sink {
 public:
  virtual void on_accepted(Link& link) = 0;
  virtual void on_connected(Link& link) = 0;
  // The frame is valid during the call, and the peer may still be able to change it. Returning
  // false asks the rail to leave this link's further frames for the next poll.
  virtual bool on_frame(Link& link, ConstBytes frame) = 0;
  // The same for the body of an eager frame, which a ring carries with no header.
  virtual bool on_message(Link& /*link*/, std::uint8_t /*flags*/, ConstBytes /*body*/) {
    return true;
  }
  virtual void on_chunk(Link& link, const wire::Chunk& chunk, std::size_t length,
                        Landing& landing) = 0;
  // Comes before each later piece of a landing is written, or asked of the device. The sink may
  // withdraw the landing's owner.
  virtual void before_landing(Link& /*link*/) {}
  // The owner's memory could not be read or written. The link has stopped touching it, and is lost
  // next if that has cut a chunk short.
  virtual void on_fault(Link& /*link*/, std::uint64_t /*owner*/) {}
  // Follows on_chunk, unless the chunk was dropped or the link was lost first.
  virtual void on_landed(Link& link, const wire::Chunk& chunk, std::size_t length) = 0;
  // The same two steps for a lent chunk, of which several may be under way. The second comes unless
  // the link is lost first, with no parts if the chunk was dropped or withdrawn.
  virtual void on_lent(Link& /*link*/, const wire::Chunk& /*chunk*/, std::size_t /*length*/,
                       Landing& /*landing*/) {}
  virtual void on_fetched(Link& /*link*/, const wire::Chunk& /*chunk*/, std::size_t /*length*/,
                          const Landing& /*landing*/) {}
  // Its health() has changed, and should not wait for the next look.
  virtual void on_changed(Link& /*link*/) {}
  // Comes after everything that had arrived. Never comes after close().
  virtual void on_lost(Link& link, Loss loss, std::string_view why) = 0;

 protected:
  ~Sink() = default;
};

// Both steps of a chunk's arrival, for a rail that has all of its payload at hand.
inline void land_whole(Sink& sink, Link& link, const wire::Chunk& chunk, ConstBytes payload,
                       Landing& landing) {
  landing.parts.clear();
  sink.on_chunk(link, chunk, payload.size(), landing);
  if (landing.parts.empty()) return;
  scatter_chunk(landing.parts, payload.data(), landing.cache_hint);
  sink.on_landed(link, chunk, payload.size());
}

// A way to a peer that carries at most one link at a time. Both ends know it by the same id.
// A lane is tried only once those of lower tiers have failed.
struct Lane {
  std::uint32_t id = 0;
  std::uint8_t tier = 0;
};

namespace lanes {
inline constexpr Lane self{.id = 0, .tier = 0};
inline constexpr Lane shm{.id = 1, .tier = 1};
inline constexpr Lane loopback{.id = 2, .tier = 2};
// To any IP address of the peer's, by any route. It makes first contact, and gives way to pairs.
inline constexpr Lane network{.id = 3, .tier = 3};
// From this id on, each joins one interface of ours to one of the peer's.
inline constexpr std::uint32_t first_pair = 256;
// From this id on, each joins an RDMA port of ours to one of the peer's. They come beside the
// others, once those have made contact.
inline constexpr std::uint32_t first_rdma = 1U << 16U;
inline constexpr std::uint8_t rdma_tier = 4;
constexpr bool is_rdma(std::uint32_t id) { return id >= first_rdma; }
constexpr bool is_pair(std::uint32_t id) { return id >= first_pair && !is_rdma(id); }
}  // namespace lanes

// All of one endpoint's rails of one kind, which share a listener.
class Rail : Immovable {
 public:
  virtual ~Rail() = default;

  // Of every link of this rail.
  [[nodiscard]] virtual Traits traits() const = 0;
  // Adds what a peer needs to connect.
  virtual void describe(wire::AddressInfo& own) const = 0;
  [[nodiscard]] virtual std::vector<Lane> lanes(const wire::AddressInfo& peer) const = 0;
  // Further lanes, once a handshake has told the peer's full address. None if there is only one
  // way.
  [[nodiscard]] virtual std::vector<Lane> pairs(const wire::AddressInfo& /*peer*/) { return {}; }
  // Starts one link or several rivals. Each later gets on_connected or on_lost.
  virtual std::vector<Link*> connect(const wire::AddressInfo& peer, Lane lane) = 0;

  // The far end of a link whose introduction this is, or null. It gets no on_accepted. What the
  // introduction says of the peer's port may correct its address.
  virtual Link* answer(wire::AddressInfo& /*peer*/, Lane /*lane*/, ConstBytes /*introduction*/) {
    return nullptr;
  }

  // Returns whether anything happened.
  virtual bool poll(Sink& sink) = 0;
  virtual void flush() {}
  // Housekeeping, called every few milliseconds at most while the endpoint is awake.
  virtual void attend(Time /*now*/) {}
  // Asks to be woken through the poller. The caller then polls once more, and if nothing happened
  // may sleep, but no later than the time returned.
  virtual Time arm(Time /*now*/) { return never; }
  virtual void disarm() {}

  PollFlag needs_poll;
};

}  // namespace polyrail::rail
