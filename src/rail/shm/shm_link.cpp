#include "rail/shm/shm_link.h"

#include <sys/epoll.h>
#include <sys/socket.h>

namespace polyrail::rail::shm {
namespace {

// A chunk's payload starts on a line of its own, where it copies fastest.
constexpr std::size_t chunk_head_bytes = line_bytes - word_bytes;
constexpr std::size_t long_run_bytes = std::size_t{1} << 20U;
constexpr int records_per_poll = 256;
constexpr int records_per_chunk = 32;

static_assert(record_bytes(link_traits.max_frame) <= min_ring_bytes / 3 &&
              record_bytes(chunk_head_bytes + link_traits.max_chunk) <= min_ring_bytes / 3);

Failure damaged_ring() { return {.loss = Loss::malformed, .why = "shm: its ring is damaged"}; }

}  // namespace

ShmLink::ShmLink(Commons& commons) : path_(commons.services, commons.knem), commons_(commons) {
  traits = link_traits;
  traffic = &commons.traffic;
}

ShmLink::~ShmLink() {
  if (!closed_) path_.close();
  commons_.services.poller.remove(connection().socket());
  commons_.services.poller.remove(connection().process());
}

void ShmLink::dial(const Whereabouts& peer) {
  fail(connection().dial(peer, ring_bytes));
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
  rings_.reader = RingReader(connection().incoming());
  rings_.writer = RingWriter(connection().outgoing());
  rings_.peer_wake = &connection().peer().wake;
  last_head_ = &connection().own_last_head();
  rings = &rings_;
  if (connection().process() >= 0) watch(connection().process());
}

void ShmLink::watch(int fd) {
  if (commons_.services.poller.add(fd, EPOLLIN, this)) return;
  fail({.why = os::describe_error("shm: cannot watch the link")});
}

void ShmLink::fail(Failure failure) noexcept {
  if (!failure) return;
  if (!failure_ || failure.loss == Loss::malformed) failure_ = std::move(failure);
  eventful_ = true;
  commons_.links.activate(*this);
}

// Only our half, so that a receive which is still fencing can see the peer close its own.
void ShmLink::close() noexcept {
  if (std::exchange(closed_, true)) return;
  eventful_ = true;
  path_.close();
  if (connection().socket() >= 0) ::shutdown(connection().socket(), SHUT_WR);
  commons_.links.retire(*this);
}

std::byte* ShmLink::reserve(std::size_t length) {
  if (std::byte* const room = rings_.writer.reserve(length)) return room;
  wants_room_ = true;
  eventful_ |= rings_.writer.corrupt();
  commons_.links.activate(*this);  // so that arm() finds it
  return nullptr;
}

bool ShmLink::commit(std::size_t length, bool /*more*/) {
  rings_.writer.publish(Kind::frame, length);
  connection().wake_peer(wake::on_news);
  return false;
}

bool ShmLink::send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                         std::uint64_t /*owner*/) {
  const std::size_t length = chunk_head_bytes + total_bytes(parts);
  std::byte* const room = reserve(length);
  if (room == nullptr) return false;
  // Between cores that share no cache, taking the ring's lines back from the reader halves the rate
  // of a long run of pages. Going through memory costs little where they do share one.
  gather_chunk(room + chunk_head_bytes, parts,
               parts.size() > 1 && chunk.offset >= long_run_bytes ? Warmth::cold : Warmth::warm);
  store(room, chunk);  // last, as the reader is polling this line
  rings_.writer.publish(Kind::chunk, length);
  connection().wake_peer(wake::on_news);
  return true;
}

// The peer may have written anything, so the walk is kept to one lap.
void ShmLink::for_each_unread(const std::function<void(ConstBytes)>& visit) const {
  const RingView ring = connection().outgoing();
  const std::uint64_t start = connection().peer_last_head().load(std::memory_order_relaxed);
  RingReader reader(ring, start - (start % line_bytes));
  while (const std::uint64_t word = reader.look()) {
    const RingReader::Record record = reader.record(word);
    if (record.body == nullptr || reader.position() - start + line_bytes > ring.size()) return;
    if (record.kind == Kind::frame) visit({record.body, record.length});
    reader.pass(record);
  }
}

void ShmLink::on_ready(std::uint32_t /*events*/) noexcept {
  socket_ready_ = eventful_ = true;
  commons_.links.activate(*this);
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
    worked = used_ = true;
  }
  if (rings_.writer.corrupt()) fail(damaged_ring());
  if (!failure_ && std::exchange(dialled_, false)) {
    sink.on_connected(*this);
    return true;
  }
  const bool readable = rings != nullptr && !dialled_ && failure_.loss != Loss::malformed;
  if (readable && rings_.reader.look() != 0) {
    if (!probed_) path_.probe();
    probed_ = true;
    eventful_ = static_cast<bool>(failure_);
    read_ring(sink);
    return used_ = true;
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

[[gnu::noinline]] void ShmLink::read_ring(Sink& sink) {
  for (int budget = records_per_poll; budget > 0; --budget) {
    const std::uint64_t word = rings_.reader.look();
    if (word == 0) return;
    const RingReader::Record record = rings_.reader.record(word);
    rings_.reader.pass(record);
    bool hungry = false;
    if (record.kind == Kind::frame && record.body != nullptr &&
        record.length <= wire::max_frame_bytes) {
      hungry = sink.on_frame(*this, {record.body, record.length});
    } else {
      hungry = take_rare(sink, record);
      budget -= records_per_chunk;
    }
    give_back();
    if (!hungry || closed_) return;
  }
}

[[gnu::noinline]] bool ShmLink::take_rare(Sink& sink, const RingReader::Record& record) {
  // The sink is offered what follows padding in the next poll.
  if (record.body != nullptr && record.kind == Kind::padding) return false;
  if (record.body == nullptr || record.kind != Kind::chunk || record.length <= chunk_head_bytes) {
    fail(damaged_ring());
    return false;
  }
  land_whole(sink, *this, load<wire::Chunk>(record.body),
             {record.body + chunk_head_bytes, record.length - chunk_head_bytes}, landing_);
  return true;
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

void ShmLink::park_if_idle() noexcept {
  const bool blocked = std::exchange(wants_room_, false);  // a blocked sender asks again each pass
  if (std::exchange(used_, false) || blocked || failure_ || socket_ready_ || dialled_) {
    drowsy_ = false;
  } else if (!arm() && drowsy_ && (rings == nullptr || rings_.reader.look() == 0)) {
    leave<Active>(*this);
  } else {
    drowsy_ = true;
  }
}

DirectPath* ShmLink::direct() {
  return commons_.services.settings.shm_copy == ShmCopy::bounce ? nullptr : &path_;
}

}  // namespace polyrail::rail::shm
