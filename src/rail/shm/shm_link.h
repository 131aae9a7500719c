// A link over shared memory: a ring each way, a doorbell for sleepers, and direct copies.
#pragma once

#include "os/poller.h"
#include "rail/link_store.h"
#include "rail/ring.h"
#include "rail/services.h"
#include "rail/shm/shm_gpu_path.h"
#include "rail/shm/shm_path.h"

namespace polyrail::rail::shm {

inline constexpr Traits link_traits{
    .max_frame = (std::size_t{16} << 10U) + wire::max_eager_overhead,
    .max_chunk = std::size_t{32} << 10U,
    .max_push = min_ring_bytes / 2,
    .lossless = true,
    .copying = {.fixed = 150, .per_piece = 15, .per_byte = 0.2}};

class ShmLink;

// What the links of one rail have in common.
struct Commons {
  const Services& services;
  Traffic& traffic;
  KnemDevice knem;
  LinkStore<ShmLink> links;
  PollFlag& needs_poll;
  bool away = false;  // our application has stopped polling
};

class ShmLink final : public Link, public Hook<Active>, public Hook<Retired>, Rings, os::Watcher {
 public:
  explicit ShmLink(Commons& commons);
  ~ShmLink() override;

  void dial(const Whereabouts& peer);
  void adopt(os::Fd socket);

  [[gnu::always_inline]] std::byte* reserve(std::size_t length) override {
    std::byte* const room = writer.try_reserve(length);
    return room != nullptr ? room : reserve(length, 0);
  }
  Sent send(ConstBytes frame, bool more) override;
  bool send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner,
                  const Pins& pins) override;
  void withdraw(std::uint64_t /*owner*/) noexcept override {}  // the ring's copies are synchronous
  void close() noexcept override;

  // Does all but read the ring. The rail's caller does that, once this has listed the ring.
  bool poll(Sink& sink) { return eventful_ && poll_events(sink); }
  [[nodiscard]] bool is_eventful() const noexcept { return eventful_; }

  // Asks the peer to ring the doorbell. Returns whether that is news.
  bool arm() noexcept;
  void disarm() noexcept;
  // Tells the peer whether our application has stopped polling.
  void tell_away() noexcept;
  // Called at long intervals. A link that was silent for two leaves the active list.
  void park_if_idle() noexcept;

 private:
  void on_ready(std::uint32_t events) noexcept override;

  [[nodiscard]] Connection& connection() const noexcept { return path_.connection(); }
  void start();
  std::byte* reserve(std::size_t length, std::size_t spare);
  CacheHint gather_long_run(std::byte* to, std::span<const Bytes> parts, std::size_t length);
  void watch(int fd);
  void fail(Failure failure) noexcept;
  bool poll_events(Sink& sink);
  void read_socket();
  void note_event() noexcept;

  void ring_doorbell() noexcept override { connection().ring_doorbell(); }

  ShmPath path_;
  bool eventful_ = true;  // poll() has something to do
  bool closed_ = false;

  bool wants_room_ = false;
  bool drowsy_ = false;   // armed by park_if_idle()
  bool dialled_ = false;  // and the sink has yet to hear
  bool socket_ready_ = false;
  bool probed_ = false;
  std::uint32_t frames_in_a_row_ = 0;  // since the last chunk
  Failure failure_;
  std::shared_ptr<CopyChooser> gathering_;

  Commons& commons_;
  ShmGpuPath gpu_path_{commons_.services, path_};
};

}  // namespace polyrail::rail::shm
