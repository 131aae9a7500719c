// What a link is on verbs and on EFA alike: a stream of packets each way, which carries frames and
// copied chunks; and RDMA reads, by which the receiver fetches the chunks that are lent to it.
//
// departing.cpp sends, arriving.cpp receives, fetching.cpp reads, and packet_link.cpp has its
// health and its end. A rail posts the requests, and hands the packets over in order.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "rail/rail.h"
#include "rail/rdma/outbox.h"
#include "rail/rdma/send_pool.h"

namespace polyrail::rail::rdma {

class Iface;
struct Ready;  // links that poll() has to look at
struct Held;   // links with requests that wait for a flush

// Frames are as long as TCP's, so that those which one has retained fit the other.
inline constexpr Traits link_traits{
    .max_frame = (std::size_t{32} << 10U) + wire::max_eager_overhead,
    .max_chunk = wire::max_chunk_bytes,
    .offloaded = true,
    .low_latency = true,
    .lends = true};
// The device may hold so many requests of one link.
inline constexpr std::size_t link_depth = 64;

// A chunk that the peer has lent.
struct Fetch {
  Landing landing{};
  std::vector<wire::packet::Extent> extents{};  // what is yet to be asked for, from `extent` on
  bool begun = false;                           // the sink has given it a place
  std::size_t extent = 0;
  std::size_t part = 0;
  std::size_t into_part = 0;
  std::size_t reads = 0;  // under way

  [[nodiscard]] bool all_asked() const noexcept { return part >= landing.parts.size(); }
  [[nodiscard]] bool is_being_written() const noexcept {
    return reads != 0 && !landing.pins.keys.empty();
  }
};

class PacketLink : public Link, public Hook<Ready>, public Hook<Held> {
 public:
  Sent send(ConstBytes frame, bool more) override;
  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner,
                  const Pins& pins) final;
  void withdraw(std::uint64_t owner) noexcept final;
  [[nodiscard]] Health health(Time now, bool in_doubt) final;
  void close() noexcept final;

  // The rest is for the link's iface.

  // Returns whether anything happened.
  bool poll(Sink& sink);
  // Posts what is ready, with one doorbell.
  virtual void flush() noexcept = 0;
  // The sink hears of it once all that had arrived is delivered.
  void fail(Loss loss, std::string_view why) noexcept;
  [[nodiscard]] bool is_closed() const noexcept { return closed_; }
  [[nodiscard]] bool is_idle() const noexcept { return slots_ == 0; }
  // Whether a link that is closed can be destroyed.
  virtual bool is_spent(Time now) noexcept = 0;

 protected:
  // A packet's head starts `head_at` bytes into its buffer.
  PacketLink(Iface& iface, std::size_t head_at);

  // Stops, before it returns, all reads by either end.
  virtual void cut_off() noexcept = 0;
  // Stops the reads of fetches that have been dropped. This may fail the link.
  virtual void stop_dropped_reads() noexcept = 0;
  // Makes a request that the far device acknowledges, even if the peer is stopped.
  virtual void probe() noexcept = 0;
  // Does the rail's part of poll(), and calls stay_ready() to have another.
  virtual bool poll_rail(Sink& sink) = 0;
  // Whether the link has sent anything that no completion will confirm.
  [[nodiscard]] virtual bool has_unconfirmed() const noexcept { return false; }
  virtual void before_loan() {}
  virtual void on_moved(const wire::packet::QueuePair& /*lender*/) noexcept {}

  // Notes what the far end can take. With a `longest_read` of 0, there are no reads.
  void establish(const wire::packet::Capacity& theirs, std::size_t longest_read) noexcept;
  [[nodiscard]] bool is_established() const noexcept { return window_ != 0; }
  [[nodiscard]] bool is_live() const noexcept { return !closed_ && !failure_; }
  [[nodiscard]] bool has_loans() const noexcept { return !loans_.empty(); }
  [[nodiscard]] bool is_being_written() const noexcept;
  void stay_ready() noexcept;

  // Whether a frame of this length would be one packet, the next to leave, and has the credit.
  [[nodiscard]] bool may_send_at_once(std::size_t length) const noexcept {
    return length <= short_frame_ && has_credit() && ready_.empty();
  }
  // Whether a slot can be taken with no further thought.
  [[gnu::always_inline]] [[nodiscard]] inline bool has_spare_slot() const noexcept;
  // Makes a packet of the frame, in a spare slot that is in no list, and spends the credit.
  [[gnu::always_inline]] inline Slot& pack_frame(ConstBytes frame) noexcept;
  // Gives the head of a packet that is a whole frame.
  [[gnu::always_inline]] std::uint64_t spend_credit(std::size_t length) noexcept {
    ++sent_;
    return head_word(
        {.kind = wire::packet::Kind::frame, .length = static_cast<std::uint32_t>(length)});
  }
  void hold() noexcept;
  // Gives null if this link has to wait for a slot.
  Slot* take_slot(Errand errand) noexcept;
  // Queues a packet that needs no credit. Returns false if there is no slot.
  bool send_signal(wire::packet::Kind kind, ConstBytes body = {}) noexcept;
  void send_message(wire::packet::Kind kind, ConstBytes body);
  // Frees a slot that the device has finished with. With `done`, its request has succeeded.
  [[gnu::always_inline]] inline void release(Slot& slot, bool done) noexcept;
  // The far device has answered something.
  void note_answer() noexcept {
    answered_ = true;
    if (timed_from_ != never) [[unlikely]]
      end_timing();
  }

  // Takes the next packet, from its head on. Returns whether the sink wants more.
  [[gnu::always_inline]] inline bool take_packet(Sink& sink, ConstBytes packet);

  Iface& iface_;
  List<Slot, Queued> ready_;
  std::size_t awaited_ = 0;  // completions

  Time closed_at_{};

 private:
  struct Failure {
    Loss loss{};
    std::string why;
    std::uint64_t lap = 0;  // of the receive pool
  };

  // The message whose packets are arriving.
  struct Arriving {
    wire::packet::Kind kind{};
    std::size_t left = 0;
    std::vector<std::byte> bytes;
    Landing landing;  // of a chunk
    PartCursor parts;
  };

  [[nodiscard]] bool has_credit() const noexcept {
    return static_cast<std::uint16_t>(sent_ - confirmed_) < window_;
  }
  [[gnu::always_inline]] std::uint64_t head_word(wire::packet::Head head) noexcept {
    reported_ = taken_;
    return static_cast<std::uint64_t>(head.kind) | (std::uint64_t{taken_} << 16U) |
           (std::uint64_t{head.length} << 32U);
  }
  bool may_take_slot() noexcept;
  bool lend_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, const Pins& pins);
  void write_head(Slot& slot, wire::packet::Head head, std::size_t length) noexcept;
  bool send_from_outbox() noexcept;
  void begin_timing() noexcept;
  void end_timing() noexcept;

  bool take_other_packet(Sink& sink, const wire::packet::Head& head, ConstBytes body);
  bool begin_message(Sink& sink, const wire::packet::Head& head, ConstBytes& body);
  bool take_message(Sink& sink, wire::packet::Kind kind, ConstBytes body);
  void end_loans(ConstBytes body) noexcept;
  bool refuse(std::string_view why) noexcept;

  void add_fetch(ConstBytes loan);
  bool ask_for_reads(Sink& sink);
  bool ask_for_read(Fetch& fetch) noexcept;
  void end_read(const Slot& slot, bool done) noexcept;
  bool end_fetches(Sink& sink);
  void drop_fetches(std::uint64_t owner) noexcept;

  const std::size_t head_at_;
  std::size_t body_bytes_ = 0;   // of a packet
  std::size_t short_frame_ = 0;  // the same while the outbox is empty and the link live, else 0
  std::size_t slots_ = 0;        // that it holds

  bool closed_ = false;

  // Packets with credit.
  std::uint16_t window_ = 0;
  std::uint16_t sent_ = 0;
  std::uint16_t confirmed_ = 0;
  std::uint16_t taken_ = 0;
  std::uint16_t reported_ = 0;
  std::uint16_t report_after_;

  Arriving arriving_;
  Outbox outbox_;
  std::deque<std::shared_ptr<const void>> loans_;
  std::deque<Fetch> fetches_;
  std::size_t longest_read_ = 0;
  std::size_t reads_ = 0;
  std::size_t read_bytes_ = 0;

  std::optional<Failure> failure_;
  bool answered_ = false;
  bool silent_ = false;
  bool told_of_carrier_ = true;
  Time waiting_since_ = never;
  Time probe_at_{};
  Time timed_from_ = never;
  Duration round_trip_{};
  Duration least_round_trip_{};
};

}  // namespace polyrail::rail::rdma
