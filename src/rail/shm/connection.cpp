#include "rail/shm/connection.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>

#include "os/credentials.h"
#include "os/system.h"
#include "wire/gpu.h"

namespace polyrail::rail::shm {
namespace {

// The byte that a descriptor of GPU memory rides on. Every other ring of the doorbell is 0.
constexpr char piece_ring = 1;
// With no exit to see, as after an exec, the driver is given this long.
constexpr Duration gpu_teardown = std::chrono::seconds(2);

// Bytes with room for exactly one descriptor. The kernel closes any further ones.
struct Parcel : Immovable {
  Parcel(void* bytes, std::size_t length) : data{.iov_base = bytes, .iov_len = length} {
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }

  // Returns whether all of it has left.
  bool send(const os::Fd& socket, int fd) {
    cmsghdr* const header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL) == static_cast<ssize_t>(data.iov_len);
  }

  // Sets `got` as recv would.
  os::Fd receive(const os::Fd& socket, ssize_t& got) {
    return os::Fd::open([&] {
      got = ::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
      return got > 0 ? attached() : -1;
    });
  }

  [[nodiscard]] int attached() const {
    const cmsghdr* const header = CMSG_FIRSTHDR(&message);
    int fd = -1;
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == CMSG_LEN(sizeof fd)) {
      std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    }
    return fd;
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

// A user may have only as many descriptors in flight as its open-file limit, over all its
// processes.
Failure failure(std::string_view what, int error = errno) {
  Loss loss = error == ECONNREFUSED || error == ENOENT ? Loss::absent : Loss::broken;
  if (error == EAGAIN || error == ETOOMANYREFS) loss = Loss::crowded;
  return {.loss = loss, .why = "shm: " + os::describe_error(what, error)};
}

Failure memory_failure(const char* verb, std::size_t bytes) {
  const int error = errno;
  return failure(fmt::format("cannot {} {} bytes of shared memory", verb, bytes), error);
}

bool is_valid(const Preface& preface) {
  return preface.magic == Preface{}.magic && preface.layout == Preface{}.layout &&
         std::has_single_bit(preface.ring_bytes) && preface.ring_bytes >= min_ring_bytes &&
         preface.ring_bytes <= max_ring_bytes;
}

}  // namespace

Failure Connection::dial(const Whereabouts& peer, std::size_t ring_bytes) {
  if (!peer.name) return failure("cannot find its socket", peer.error);
  socket_ = peer.name->connect();
  if (!socket_) return failure("cannot connect");
  const std::size_t bytes = segment_bytes(ring_bytes);
  const os::Fd memory = os::make_shared_memory(bytes);
  if (!memory || !os::commit_if_strict(memory, 0, bytes) || !map(memory, ring_bytes, 0)) {
    return memory_failure("make", bytes);
  }
  Preface preface{.ring_bytes = ring_bytes};
  if (!Parcel(&preface, sizeof preface).send(socket_, memory.get())) {
    return failure("cannot pass shared memory");
  }
  identify_peer();
  return {};
}

void Connection::adopt(os::Fd accepted) noexcept { socket_ = std::move(accepted); }

Failure Connection::receive_segment() {
  Preface preface;
  ssize_t got = 0;
  const os::Fd memory = Parcel(&preface, sizeof preface).receive(socket_, got);
  if (got < 0 && errno == EAGAIN) return {};
  if (got != sizeof(Preface) || !is_valid(preface) || !memory ||
      !os::is_safe_to_map(memory, segment_bytes(preface.ring_bytes))) {
    return {.loss = Loss::malformed, .why = "shm: it passed no usable shared memory"};
  }
  if (!map(memory, preface.ring_bytes, 1))
    return memory_failure("map", segment_bytes(preface.ring_bytes));
  identify_peer();
  return {};
}

ssize_t Connection::read_rings() noexcept {
  std::array<char, 64> rings{};
  ssize_t got = 0;
  os::Fd passed = Parcel(rings.data(), rings.size()).receive(socket_, got);
  // A read ends with the byte that has a descriptor, also where we had no room for that.
  if (got > 0 && rings[got - 1] == piece_ring) {
    try {
      if (pieces_.size() < wire::max_granted_pieces) pieces_.push_back(std::move(passed));
    } catch (const std::bad_alloc&) {  // take_piece() comes up short, which fails the mapping
    }
  } else if (passed && !peer_store_ && same_user_) {
    peer_store_ = std::move(passed);
  }
  return got;
}

bool Connection::pass_store(int store) const noexcept {
  char ring = 0;
  return store >= 0 && Parcel(&ring, 1).send(socket_, store);
}

// A socket holds far fewer rings than this reads, unless the peer keeps ringing on purpose.
const os::Fd& Connection::peer_store() noexcept {
  for (int reads = 0; reads < 256 && !peer_store_ && read_rings() > 0;) ++reads;
  return peer_store_;
}

bool Connection::pass_piece(int piece) const noexcept {
  char ring = piece_ring;
  return Parcel(&ring, 1).send(socket_, piece);
}

os::Fd Connection::take_piece() noexcept {
  for (int reads = 0; reads < 256 && pieces_.empty() && read_rings() > 0;) ++reads;
  if (pieces_.empty()) return {};
  os::Fd piece = std::move(pieces_.front());
  pieces_.erase(pieces_.begin());
  return piece;
}

Failure Connection::drain_doorbell() {
  const ssize_t got = read_rings();
  // With no ring to explain it, the wake-up may have come from the process's descriptor.
  const bool open = got > 0 || (got < 0 && errno == EAGAIN && peer_present());
  return open ? Failure{} : Failure{.why = "shm: its process has gone"};
}

bool Connection::peer_present() const noexcept {
  std::array<pollfd, 2> fds{{{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0},
                             {.fd = process_.get(), .events = POLLIN, .revents = 0}}};
  while (::poll(fds.data(), fds.size(), 0) < 0 && errno == EINTR) {
  }
  return fds[0].revents == 0 && fds[1].revents == 0;
}

bool Connection::peer_gpu_may_run() const noexcept {
  if (peer_present()) return true;
  pollfd exit{.fd = process_.get(), .events = POLLIN, .revents = 0};
  if (::poll(&exit, 1, 0) > 0) return false;
  const Time now = os::now();
  Time since = never;
  return absent_since_.compare_exchange_strong(since, now, std::memory_order_relaxed) ||
         now - since < gpu_teardown;
}

RingView Connection::ring(std::size_t writer, Side& reader) const noexcept {
  return {{mapping_.data() + sizeof(Segment) + (writer * ring_bytes_), ring_bytes_}, reader.head};
}

bool Connection::map(const os::Fd& memory, std::size_t ring_bytes, std::size_t side) {
  if (!mapping_.map(memory, segment_bytes(ring_bytes))) return false;
  side_ = side;
  ring_bytes_ = ring_bytes;
  own_ = &segment().sides[side];
  peer_ = &segment().sides[1 - side];
  // The probe word need not be secret, only unlike what any other process holds at this address.
  probe_word_ = static_cast<std::uint64_t>(os::now().count()) * 0x9e3779b97f4a7c15U + getpid();
  // Relaxed: the peer looks only after it has a frame from us.
  own_->probe_value.store(probe_word_, std::memory_order_relaxed);
  own_->probe_address.store(reinterpret_cast<std::uintptr_t>(&probe_word_),
                            std::memory_order_relaxed);
  return true;
}

void Connection::identify_peer() {
  const os::Credentials credentials = os::identify_peer(socket_);
  same_user_ = credentials.same_user;
  if (credentials.pid <= 0) return;
  process_ = os::Fd::open([&] { return syscall(SYS_pidfd_open, credentials.pid, 0); });
  if (same_user_) pid_ = credentials.pid;
}

// A socket too full for one more byte is readable already.
void Connection::ring_doorbell() const noexcept {
  if (peer_->wake.exchange(0, std::memory_order_seq_cst) == 0) return;  // after what we published
  ::send(socket_.get(), "", 1, MSG_NOSIGNAL);
}

}  // namespace polyrail::rail::shm
