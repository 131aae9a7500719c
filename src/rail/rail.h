// The one interface between the engine and a rail. A rail only moves frames and bytes.
//
// A frame arrives whole and at most once, in any order. Once a link is lost, nobody knows what
// became of the frames in flight. A rail calls its Sink only from a poll(), its own or that of a
// part with a PollFlag, and the sink may call any link from there. Nothing here blocks, and only
// std::bad_alloc is thrown.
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
#include "os/fork.h"
#include "rail/direct.h"
#include "rail/gpu_path.h"
#include "rail/lane.h"
#include "rail/poll_set.h"
#include "rail/ring.h"
#include "wire/address_info.h"
#include "wire/frame.h"

namespace polyrail::rail {

// The rail counts how it uses a send ring in device memory.
struct DeviceRingUse {
  std::uint64_t size = 0;
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
  std::uint64_t full = 0;
};

// The engine counts a rail's traffic, since it alone can tell payload from protocol.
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
  bool control_only = false;  // the application does not see this rail
};

// What the engine has to know of a kind of link.
struct Traits {
  std::size_t max_frame = 0;  // the most that send() takes
  std::size_t max_chunk = 0;  // the most that send_chunk() takes; a multiple of wire::chunk_unit
  // So much payload may follow its request unasked. The link can change this and max_chunk.
  std::size_t max_push = 0;
  bool lossless = false;  // the link keeps order, and cannot fail apart from its peer
  // A device holds the far end, and may go on answering for a process that has died. So the link's
  // health is no sign of the peer's life.
  bool offloaded = false;
  // The link is preferred for numbered frames, and is too quick to be worth timing them on.
  bool low_latency = false;
  bool lends = false;  // the link has a Lender, unless a setting or a device rules that out
  Cost copying{};      // of a transfer through the link's buffers, to weigh a direct one against
  std::string_view advice{};  // for people, where such a link never opens
};

// A link's health, as the transport's own acknowledgements show it. They go on while the peer is
// stopped, or does not read.
struct Health {
  Duration silence{};     // for how long the link has waited for one in vain
  Duration round_trip{};  // of late, queues included; 0 if unknown
  Duration least_round_trip{};
  bool no_carrier = false;
  bool drained = false;   // the link is known to hold nothing that the far host lacks
  bool endpoint = false;  // the far host has shown that an endpoint holds a link that is in doubt
};

inline constexpr int any_node = -1;

// A device that moves payload straight between pinned memory at the two ends of its links.
struct Lender {
  // Says, for people, why nothing can be lent now. Empty if it can.
  [[nodiscard]] std::string_view refusal() const noexcept {
    return fork_phase != os::fork_phase.load() ? harm_of_fork : std::string_view();
  }

  memory::Pinner pinner;
  std::uint32_t fork_phase = 0;     // in which the device was opened
  std::string_view harm_of_fork{};  // empty if its pins outlast a fork
};

// Memory that a Lender has pinned.
struct Pins {
  std::vector<std::uint64_t> keys{};  // one for each part; none if the parts are not pinned
  // While this is kept, the parts are not given to another use, and stay pinned.
  std::shared_ptr<const void> hold{};
};

// A chunk that is lent has no more parts than this.
inline constexpr std::size_t max_lent_parts = 4096;

// A chunk that is arriving. The rail describes it, and the sink says where its payload goes.
struct Landing {
  void begin(const wire::Chunk& next, std::size_t bytes) noexcept {
    drop();
    chunk = next;
    length = bytes;
    lent = false;
  }
  // Lets go of the sink's memory.
  void drop() noexcept {
    parts.clear();
    pins = {};
    handed_over = false;
  }
  [[nodiscard]] bool is_dropped() const noexcept { return parts.empty() && !handed_over; }
  // Moves the parts into a rail's empty list. A copy could throw, and leave the chunk half begun.
  void hand_over_parts(std::vector<Bytes>& to) noexcept {
    handed_over = !parts.empty();
    to.swap(parts);
  }

  wire::Chunk chunk{};
  std::size_t length = 0;
  bool lent = false;  // the link fetches it, through its own buffers unless the parts are pinned

  std::vector<Bytes> parts{};  // exactly `length` bytes; left empty to drop the chunk
  bool handed_over = false;
  std::uint64_t owner = 0;
  CacheHint cache_hint = CacheHint::warm;
  Pins pins{};
};

class Link;
class Sink;

// The two rings of a link whose frames lie in memory that both ends map. The engine writes and
// reads messages there in place, with no call for each.
class Rings : public Hook<Polled> {
 public:
  // A chunk's payload starts on a line of its own, where it copies fastest.
  static constexpr std::size_t chunk_head_bytes = line_bytes - word_bytes;

  virtual ~Rings() = default;

  // Gives room for a message, or null if the link is busy.
  [[gnu::always_inline]] inline std::byte* reserve(std::size_t length);
  [[gnu::always_inline]] void send_message(std::byte* body, std::uint8_t flags,
                                           std::size_t length) noexcept {
    writer.publish(body, Kind::message, length, flags);
    writer.prefetch(body, length);
    if (wants_waking(*peer_wake, wake::on_news)) [[unlikely]]
      ring_doorbell();
  }
  virtual void ring_doorbell() noexcept = 0;

  static bool is_frame(const RingReader::Record& record) noexcept {
    return record.kind == Kind::frame && record.body != nullptr &&
           record.length <= wire::max_frame_bytes;
  }
  // Takes a record that is no whole message, and has been passed. Returns whether to read on.
  bool take_record(Sink& sink, const RingReader::Record& record);
  // Visits the frames that the far end, which has gone, never read.
  void for_each_unread(const std::function<void(wire::Type, std::uint8_t flags)>& visit) const;

  RingReader reader;
  Link* link = nullptr;
  std::atomic<std::uint64_t>* last_head = nullptr;  // tells the peer what was read, should we die
  bool used = true;                                 // set by each read; the rail may clear it
  RingWriter writer;
  const std::atomic<std::uint32_t>* peer_wake = nullptr;
  RingView outgoing;
  const std::atomic<std::uint64_t>* peer_last_head = nullptr;

 private:
  Landing landing_;
};

// What the engine keeps with a link.
class Attachment : Immovable {
 public:
  virtual ~Attachment() = default;
};

// What became of a frame that a link was given.
enum class Sent : std::uint8_t {
  busy,  // the link did not take it, and wakes a sleeper once it has room
  left,
  held,  // it waits for Rail::flush()
};

// A link is owned by its rail. After close() or Sink::on_lost it touches no buffer of the engine's,
// and stays valid only until a poll() of the rail's is next entered.
class Link : Immovable {
 public:
  explicit Link(const Traits& given) noexcept : traits(given) {}
  virtual ~Link() = default;

  // Takes a copy of the frame. With `more`, the link may hold it back for those that follow.
  virtual Sent send(ConstBytes frame, bool more) = 0;
  // Gives room for the next frame, or null if the link is busy. A frame that is made there is not
  // copied or refused by send(). Only a lossless link has such room.
  virtual std::byte* reserve(std::size_t /*length*/) { return nullptr; }

  // Sends bulk payload, perhaps only with Rail::flush(); false if the link is busy. The link may go
  // on reading the parts until the peer has them all, or until withdraw(owner).
  //
  // Parts that come with keys are lent: the far end fetches them by itself, and withdraw() does not
  // stop it. The link keeps the hold until the far end has done so, or no longer can.
  virtual bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                          std::uint64_t owner, const Pins& pins) = 0;
  // Stops touching the owner's memory. A chunk on its way out still arrives whole; one on its way
  // in is dropped. To stop a fetch, this waits for the device for a moment, or loses the link.
  virtual void withdraw(std::uint64_t owner) noexcept = 0;

  // Silence is counted from the first call that finds the link waiting, at the latest. A dialled
  // link on which nothing has arrived for a while is `in_doubt`: then the rail finds out who holds
  // its far end, which may take several calls.
  [[nodiscard]] virtual Health health(Time /*now*/, bool /*in_doubt*/) { return {}; }

  // Gives a dialled link the introduction of the link that Rail::answer() made for it.
  virtual void take_reply(ConstBytes /*introduction*/) {}
  // Tells an accepted link whose it is, and of which lane. With `dial_back`, it starts another link
  // to the peer's listener by the same route, if the address names one, and returns that.
  virtual Link* identify(const wire::AddressInfo& /*peer*/, std::uint32_t /*lane*/,
                         bool /*dial_back*/) {
    return nullptr;
  }

  // What the link has taken is still sent, as far as that needs no waiting.
  virtual void close() noexcept = 0;

  // The rail has set these by the time that the link is opened.
  Traits traits;
  Traffic* traffic = nullptr;
  std::shared_ptr<Neighbour> neighbour;  // if the two processes share claims, as `direct` needs
  Rings* rings = nullptr;                // if its frames lie in memory that the peer reads
  DirectPath* direct = nullptr;          // if the two processes might reach each other's memory
  GpuPath* gpu_path = nullptr;  // if the link is lossless, and they might reach each other's GPUs
  Lender* lender = nullptr;     // an answering link may get one later
  std::uint64_t route = 0;      // names the far end, among the links of one lane
  int node = any_node;          // the NUMA node that its device is near
  std::string far_end;          // for people
  // What the far end has to hear by another link first. A link of an introduced lane has it from
  // the start, and that of a dialled one goes to the peer's Rail::answer().
  ConstBytes introduction;

  std::unique_ptr<Attachment> attachment;
};

inline std::byte* Rings::reserve(std::size_t length) {
  std::byte* const room = writer.try_reserve(length);
  return room != nullptr ? room : link->reserve(length);
}

// How a link was lost.
enum class Loss : std::uint8_t {
  broken,     // it ended, or never opened
  absent,     // the far host itself answered that nobody listens there
  died,       // it ended although the far endpoint never closed it; only if it is lossless
  crowded,    // it could not open just now, for a limit that passes by itself
  malformed,  // the far end broke the rail's framing
};

class Sink {
 public:
  // A link that we dialled has opened, or a new one has been accepted.
  virtual void on_opened(Link& link) = 0;
  // The frame is valid during the call, and the peer may still be able to change it. Returning
  // false asks the rail to leave this link's further frames for the next poll.
  virtual bool on_frame(Link& link, ConstBytes frame) = 0;

  // A chunk begins to arrive, and the sink gives it a place. Several lent ones may be under way.
  virtual void on_chunk(Link& link, Landing& landing) = 0;
  // Comes before each later piece of a landing is written, or asked of the device. The sink may
  // withdraw the landing's owner.
  virtual void before_landing(Link& /*link*/) {}
  // Follows each on_chunk, even of a chunk that was dropped or withdrawn. If the link has ended in
  // between, it may come or not.
  virtual void on_landed(Link& link, const Landing& landing) = 0;
  // The owner's memory could not be read or written. The link has stopped touching it, and is lost
  // next if that has cut a chunk short.
  virtual void on_fault(Link& /*link*/, std::uint64_t /*owner*/) {}

  // The link's health() has changed, and should not wait for the next check.
  virtual void on_changed(Link& /*link*/) {}
  // Comes after everything that had arrived. Never comes after close().
  virtual void on_lost(Link& link, Loss loss, std::string_view why) = 0;

 protected:
  ~Sink() = default;
};

// Takes both steps of a chunk's arrival, for a rail that has all of its payload at hand.
void land_whole(Sink& sink, Link& link, const wire::Chunk& chunk, ConstBytes payload,
                Landing& landing, Source source = Source::clean);

// All of one endpoint's rails of one kind, which share a listener.
class Rail : public Pollable, Immovable {
 public:
  explicit Rail(const Traits& of_links) noexcept : traits(of_links) {}
  virtual ~Rail() = default;

  // Adds what a peer needs to connect.
  virtual void describe(wire::AddressInfo& own) const = 0;
  // Pairs take long to find, and need the full address that a handshake tells. There are none if
  // there is only one way to the peer.
  [[nodiscard]] virtual std::vector<Lane> lanes(const wire::AddressInfo& peer,
                                                bool with_pairs) const = 0;
  // Starts one link or several rivals. Each later gets on_opened or on_lost.
  virtual std::vector<Link*> connect(const wire::AddressInfo& peer, Lane lane) = 0;
  // Makes the far end of the link whose introduction this is, or gives null. That link gets no
  // on_opened. What the introduction says of the peer's port may correct its address.
  virtual Link* answer(wire::AddressInfo& /*peer*/, Lane /*lane*/, ConstBytes /*introduction*/) {
    return nullptr;
  }

  // Sends what the links have held back.
  virtual void flush() {}
  // Does the rail's housekeeping. Called every few milliseconds at most, while the endpoint is
  // awake.
  virtual void attend(Time /*now*/) {}
  // Asks to be woken through the poller. The caller then polls once more, and if nothing happened
  // may sleep, but no later than the time returned.
  virtual Time arm(Time /*now*/) { return never; }
  // Tells the rail that nobody sleeps any more.
  virtual void disarm() {}

  const Traits traits;         // of every link of this rail
  PollFlag needs_poll{*this};  // for poll(), which Pollable declares
};

}  // namespace polyrail::rail
