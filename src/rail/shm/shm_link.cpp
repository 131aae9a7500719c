#include "rail/shm/shm_link.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "os/system.h"
#include "rail/shm/timed_choice.h"

namespace polyrail::rail::shm {
namespace {

// Chunks leave so much of the ring free. Those of a write that is taken back from a stopped target
// would otherwise keep all later messages waiting.
constexpr std::size_t kept_for_frames = std::size_t{20} << 10U;
constexpr std::size_t long_run_bytes = std::size_t{1} << 20U;
// A ping-pong of pushed messages has no more, and there a prefetch only delays the next chunk.
constexpr std::uint32_t most_frames_between_chunks = 8;

// The frames that a network link has retained, of under 64 KiB, may be sent again on this one.
static_assert(record_bytes(std::size_t{64} << 10U) <= min_ring_bytes / 3 &&
              record_bytes(Rings::chunk_head_bytes + link_traits.max_chunk) + kept_for_frames <=
                  min_ring_bytes / 3);

}  // namespace

ShmLink::ShmLink(Commons& commons)
    : Link(link_traits), path_(commons.services, commons.knem), commons_(commons) {
  if (commons.services.settings.shm_copy != ShmCopy::bounce) direct = &path_;
  neighbour = path_.shared();
  gpu_path = &gpu_path_;
  traffic = &commons.traffic;
}

ShmLink::~ShmLink() {
  if (!closed_) path_.close();
  commons_.services.poller.remove(connection().socket());
  commons_.services.poller.remove(connection().process());
}

void ShmLink::dial(const Whereabouts& peer) {
  fail(connection().dial(peer, min_ring_bytes));
  dialled_ = true;
  if (failure_) return;
  watch(connection().socket());
  start();
}

void ShmLink::adopt(os::Fd socket) {
  connection().adopt(std::move(socket));
  socket_ready_ = true;
  watch(connection().socket());
}

void ShmLink::start() {
  reader = RingReader(connection().incoming());
  outgoing = connection().outgoing();
  writer = RingWriter(outgoing);
  peer_last_head = &connection().peer_last_head();
  peer_wake = &connection().peer().wake;
  last_head = &connection().own_last_head();
  link = this;
  rings = this;
  if (connection().process() >= 0) watch(connection().process());
}

void ShmLink::watch(int fd) {
  if (commons_.services.poller.add(fd, EPOLLIN, this)) return;
  fail({.why = os::describe_error("shm: cannot watch the link")});
}

void ShmLink::fail(Failure failure) noexcept {
  if (!failure) return;
  if (!failure_ || failure.loss == Loss::malformed) failure_ = std::move(failure);
  if (failure_.loss == Loss::malformed) reader.stop();
  note_event();
}

void ShmLink::note_event() noexcept {
  eventful_ = true;
  commons_.links.activate(*this);
}

// Only our half of the socket is shut, so that a receive which still waits for quiet memory can see
// the peer close its own.
void ShmLink::close() noexcept {
  if (std::exchange(closed_, true)) return;
  reader.stop();
  path_.close();
  if (connection().socket() >= 0) ::shutdown(connection().socket(), SHUT_WR);
  commons_.links.retire(*this);
}

[[gnu::noinline]] std::byte* ShmLink::reserve(std::size_t length, std::size_t spare) {
  if (std::byte* const room = writer.reserve(length, spare)) return room;
  wants_room_ = true;
  // A parked link has to be active again, so that arm() finds it.
  if (writer.corrupt() || !Hook<Active>::listed()) note_event();
  return nullptr;
}

Sent ShmLink::send(ConstBytes frame, bool /*more*/) {
  std::byte* room = writer.next_body();
  if (room != frame.data()) [[unlikely]] {
    room = reserve(frame.size(), 0);
    if (room == nullptr) return Sent::busy;
    std::memcpy(room, frame.data(), frame.size());
  }
  writer.publish(room, Kind::frame, frame.size());
  if (++frames_in_a_row_ > most_frames_between_chunks)
    RingWriter::prefetch_after_frame(room, frame.size());
  connection().wake_peer(wake::on_news);
  return Sent::left;
}

// Between cores that share no cache, taking the ring's lines back from the reader halves the rate
// of a long run, or worse. Where they share one, going through memory instead costs a quarter.
CacheHint ShmLink::gather_long_run(std::byte* to, std::span<const Bytes> parts,
                                   std::size_t length) {
  constexpr Way cold = Way::one;
  if (!gathering_) gathering_ = std::make_shared<CopyChooser>(cold, cold);
  const TimedChoice choice = choose_way(gathering_, length);
  const CacheHint hint = choice.way == cold ? CacheHint::cold : CacheHint::warm;
  gather_chunk(to, parts, hint);
  return hint;
}

bool ShmLink::send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                         std::uint64_t /*owner*/, const Pins& /*pins*/) {
  const std::size_t length = chunk_head_bytes + total_bytes(parts);
  std::byte* const room = reserve(length, kept_for_frames);
  if (room == nullptr) return false;
  CacheHint hint = CacheHint::warm;
  if (chunk.offset >= long_run_bytes) {
    hint = gather_long_run(room + chunk_head_bytes, parts, length - chunk_head_bytes);
  } else {
    gather_chunk(room + chunk_head_bytes, parts, hint);
  }
  store(room, chunk);  // last, as the reader is polling this line
  writer.publish(room, Kind::chunk, length, hint == CacheHint::cold ? bypassed_caches : 0);
  frames_in_a_row_ = 0;
  connection().wake_peer(wake::on_news);
  return true;
}

void ShmLink::on_ready(std::uint32_t /*events*/) noexcept {
  socket_ready_ = true;
  note_event();
}

void ShmLink::read_socket() {
  if (connection().mapped()) {
    fail(connection().drain_doorbell());
    return;
  }
  fail(connection().receive_segment());
  if (connection().mapped()) start();
}

[[gnu::noinline]] bool ShmLink::poll_events(Sink& sink) {
  if (closed_) return false;
  bool worked = false;
  if (std::exchange(socket_ready_, false) && !failure_) {
    read_socket();
    tell_away();  // a link that was parked has missed the changes
    worked = used = true;
  }
  if (writer.corrupt()) fail({.loss = Loss::malformed, .why = "its ring is damaged"});
  if (!failure_ && std::exchange(dialled_, false)) {
    sink.on_opened(*this);
    return true;
  }
  const bool has_record = !dialled_ && reader.look() != 0;
  if (has_record && !std::exchange(probed_, true)) path_.probe();
  if (probed_) commons_.needs_poll.set().rings.include(*this);
  if (has_record) {
    eventful_ = static_cast<bool>(failure_);
    return true;
  }
  if (failure_) {  // and the ring is empty, so a dead peer's last words have been heard
    if (failure_.loss == Loss::broken && probed_) {
      const bool shut = connection().peer_guest().shut.load() != 0;
      failure_ = shut ? Failure{.why = "shm: it dropped the link"}
                      : Failure{.loss = Loss::died, .why = std::move(failure_.why)};
    }
    sink.on_lost(*this, failure_.loss, failure_.why);
    close();
    return true;
  }
  eventful_ = !probed_;
  return worked;
}

bool ShmLink::arm() noexcept {
  if (closed_ || !connection().mapped()) return false;
  const std::uint32_t reasons = wake::on_news | (wants_room_ ? wake::on_room : 0);
  // Sequentially consistent: the poll that follows must not look at the ring before this is seen.
  return (connection().own().wake.fetch_or(reasons) & reasons) != reasons;
}

void ShmLink::disarm() noexcept {
  if (closed_ || !connection().mapped()) return;
  drowsy_ = false;
  connection().own().wake.store(0, std::memory_order_relaxed);  // a needless ring does no harm
}

void ShmLink::tell_away() noexcept {
  if (closed_ || !connection().mapped()) return;
  connection().own().away.store(commons_.away ? 1 : 0, std::memory_order_relaxed);  // only a hint
}

void ShmLink::park_if_idle() noexcept {
  const bool blocked = std::exchange(wants_room_, false);  // a blocked sender asks again each pass
  if (std::exchange(used, false) || blocked || failure_ || socket_ready_ || dialled_) {
    drowsy_ = false;
  } else if (!arm() && drowsy_ && reader.look() == 0) {
    leave<Active>(*this);
    leave<Polled>(*this);
  } else {
    drowsy_ = true;
  }
}

}  // namespace polyrail::rail::shm
