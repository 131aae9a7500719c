#include "system/raw_link.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cinttypes>

#include "rail/shm/shm_rail.h"
#include "rail/tcp/tcp_rail.h"

namespace polyrail::test {
namespace {

namespace shm = rail::shm;

// It never changes, so only the endpoint's own nonce keeps two links apart.
constexpr wire::Nonce own_nonce{std::byte{1}};

// The Unix socket of an endpoint, or its port on 127.0.0.1.
struct Place {
  Place(bool shm, const wire::AddressInfo& info) {
    if (shm) {
      name.sun_family = AF_UNIX;
      const int length =
          std::snprintf(&name.sun_path[1], 64, "polyrail-%016" PRIx64, info.identity);
      size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
    } else {
      ip.sin_family = AF_INET;
      ip.sin_port = htons(info.port);
      ip.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    }
    address = shm ? reinterpret_cast<sockaddr*>(&name) : reinterpret_cast<sockaddr*>(&ip);
  }

  [[nodiscard]] Descriptor make_socket() const {
    return {socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"};
  }

  sockaddr_un name{};
  sockaddr_in ip{};
  sockaddr* address = nullptr;
  socklen_t size = sizeof ip;
};

// Its identity is unique on this host, and lower than an endpoint's random one.
wire::AddressInfo make_card() {
  static std::uint64_t cards_made = 0;
  wire::AddressInfo info;
  info.identity = (++cards_made << 22U) | static_cast<std::uint64_t>(getpid());
  fill(info.secret, info.identity);
  return info;
}

Descriptor receive_with_descriptor(const Descriptor& socket, Bytes bytes) {
  iovec data{.iov_base = bytes.data(), .iov_len = bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  if (!readable(socket.get(), patience) ||
      recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC) != std::ssize(bytes) ||
      CMSG_FIRSTHDR(&message) == nullptr) {
    throw std::runtime_error("the endpoint passed no descriptor");
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
  return {fd, "recvmsg"};
}

wire::Unsealed unseal(const wire::LinkKey& key, wire::Type type, ConstBytes frame) {
  const auto said = wire::unseal_terms(key, type, body_of(frame));
  if (type_of(frame) != type || !said || said->terms.reason != wire::Reason::none)
    throw std::runtime_error("the endpoint broke off a good handshake");
  return *said;
}

}  // namespace

wire::Greeting greeting_in(ConstBytes frame, wire::Type type) {
  if (frame.size() != sizeof(wire::Header) + sizeof(wire::Greeting) || type_of(frame) != type)
    throw std::runtime_error("the endpoint sent another frame than the one expected");
  return load<wire::Greeting>(body_of(frame).data());
}

RawLink::RawLink(Path path, const Address& target)
    : shm_(path != Path::tcp4), target_(wire::decode(target.bytes())), own_(make_card()) {
  const Place place(shm_, target_);
  socket_ = place.make_socket();
  checked(connect(socket_.get(), place.address, place.size), "connect");
}

RawLink::RawLink(const wire::AddressInfo& own, Descriptor accepted)
    : shm_(own.shm), own_(own), socket_(std::move(accepted)) {
  if (!shm_) return;
  shm::Preface preface;
  const Descriptor file =
      receive_with_descriptor(socket_, std::as_writable_bytes(std::span(&preface, 1)));
  map(file, preface.ring_bytes, 1);
}

RawLink::~RawLink() {
  if (!memory_.empty()) munmap(memory_.data(), memory_.size());
}

void RawLink::write(ConstBytes bytes) const {
  send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

void RawLink::read(Bytes bytes) const {
  if (!readable(socket_.get(), patience) ||
      recv(socket_.get(), bytes.data(), bytes.size(), MSG_WAITALL) != std::ssize(bytes)) {
    throw std::runtime_error("the endpoint sent no frame");
  }
}

void RawLink::ring_doorbell() const { write(Buffer(1)); }

void RawLink::map(const Descriptor& file, std::size_t ring_bytes, std::size_t side) {
  const std::size_t size = shm::segment_bytes(ring_bytes);
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) checked(-1, "mmap");
  memory_ = {static_cast<std::byte*>(memory), size};
  const auto ring_of = [&](std::size_t writer) {
    return rail::RingView(memory_.subspan(sizeof(shm::Segment) + (writer * ring_bytes), ring_bytes),
                          segment().sides[1 - writer].head);
  };
  writer_ = rail::RingWriter(ring_of(side));
  reader_ = rail::RingReader(ring_of(1 - side));
}

void RawLink::start(const SegmentOffer& offer) {
  if (!shm_) return;
  const Descriptor file(memfd_create("raw", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  checked(ftruncate(file.get(), static_cast<off_t>(offer.file_bytes)), "ftruncate");
  if (offer.sealed) {
    checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "sealing");
  }
  map(file, shm::min_ring_bytes, 0);
  if (offer.attached) {
    checked(send_with_descriptor(socket_.get(), bytes_of(offer.preface), file.get()), "sendmsg");
  } else {
    write(bytes_of(offer.preface));
  }
}

void RawLink::send_frame(ConstBytes frame) {
  if (!shm_) {
    send_length(static_cast<std::uint32_t>(frame.size()));
    write(frame);
    return;
  }
  std::byte* room = nullptr;
  await("room in the ring", [&] {
    room = writer_.reserve(frame.size());
    return room != nullptr || dropped(0ms);
  });
  if (room == nullptr) return;
  copy_bytes(room, frame.data(), frame.size());
  send_length(static_cast<std::uint32_t>(frame.size()));
}

void RawLink::send_length(std::uint32_t length) {
  if (shm_) {
    writer_.publish(rail::Kind::frame, std::min<std::size_t>(length, rail::most_record_bytes));
    ring_doorbell();
  } else {
    write(bytes_of(length));
  }
}

Buffer RawLink::receive_frame() {
  if (shm_) {
    await("a frame", [&] { return reader_.look() != 0; });
    const rail::RingReader::Record record = reader_.record(reader_.look());
    reader_.pass(record);
    return {record.body, record.body + record.length};
  }
  Buffer bytes(sizeof(std::uint32_t));
  read(bytes);
  bytes.resize(load<std::uint32_t>(bytes.data()));
  read(bytes);
  return bytes;
}

bool RawLink::has_frame() {
  std::byte first{};
  return shm_ ? reader_.look() != 0 : recv(socket_.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

wire::Greeting RawLink::hello() const { return {.target = target_.identity, .nonce = own_nonce}; }

void RawLink::send_greeting(wire::Type type, const wire::Greeting& greeting) {
  send_frame(bytes_of(wire::Header{.type = type}, greeting));
}

Buffer RawLink::sealed(const wire::LinkKey& key, wire::Type type, wire::Terms terms) const {
  terms.incarnation = 1;
  terms.lane = (shm_ ? rail::shm_lane : rail::loopback_lane).id;
  terms.credit = wire::max_credit;
  Buffer frame = bytes_of(wire::Header{.type = type});
  for (const std::byte byte : wire::seal_terms(key, type, terms, wire::encode(own_)))
    frame.push_back(byte);
  return frame;
}

Buffer RawLink::response_to(const wire::Greeting& challenge,
                            const wire::AddressInfo& dialled) const {
  return sealed(wire::link_key(dialled, own_nonce, challenge.nonce), wire::Type::response,
                {.epoch = 2});
}

Handshake RawLink::shake_hands() {
  start();
  Handshake frames{.hello = bytes_of(wire::Header{.type = wire::Type::hello}, hello())};
  send_frame(frames.hello);
  frames.challenge = receive_frame();
  const wire::Greeting challenge = greeting_in(frames.challenge, wire::Type::challenge);
  frames.response = response_to(challenge, target_);
  send_frame(frames.response);
  frames.welcome = receive_frame();
  frames.said = unseal(wire::link_key(target_, own_nonce, challenge.nonce), wire::Type::welcome,
                       frames.welcome);
  send_frame(bytes_of(wire::Header{.type = wire::Type::ack}));
  return frames;
}

Handshake RawLink::answer_handshake() {
  Handshake frames{.hello = receive_frame()};
  const wire::LinkKey key =
      wire::link_key(own_, greeting_in(frames.hello, wire::Type::hello).nonce, own_nonce);
  frames.challenge = bytes_of(wire::Header{.type = wire::Type::challenge},
                              wire::Greeting{.target = own_.identity, .nonce = own_nonce});
  send_frame(frames.challenge);
  frames.response = receive_frame();
  frames.said = unseal(key, wire::Type::response, frames.response);
  const wire::Terms& theirs = frames.said.terms;
  frames.welcome = sealed(key, wire::Type::welcome,
                          {.known_incarnation = theirs.incarnation, .epoch = theirs.epoch});
  send_frame(frames.welcome);
  if (type_of(receive_frame()) != wire::Type::ack)
    throw std::runtime_error("the endpoint did not take a good welcome");
  return frames;
}

bool RawLink::dropped(std::chrono::milliseconds time) const {
  pollfd end{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return poll(&end, 1, static_cast<int>(time.count())) > 0;
}

Address RawLink::address() const { return Address::from_bytes(wire::encode(own_)); }

shm::Segment& RawLink::segment() const { return *reinterpret_cast<shm::Segment*>(memory_.data()); }

RawListener::RawListener(Path path, const Address& neighbour) : own_(make_card()) {
  own_.host = wire::decode(neighbour.bytes()).host;
  own_.shm = path != Path::tcp4;
  own_.loopback4 = !own_.shm;
  Place place(own_.shm, own_);
  socket_ = place.make_socket();
  checked(bind(socket_.get(), place.address, place.size), "bind");
  checked(listen(socket_.get(), 16), "listen");
  checked(getsockname(socket_.get(), place.address, &place.size), "getsockname");
  own_.port = ntohs(place.ip.sin_port);
}

Address RawListener::address() const { return Address::from_bytes(wire::encode(own_)); }

RawLink RawListener::accept() const {
  if (!readable(socket_.get(), patience)) throw std::runtime_error("nobody called");
  return {own_, Descriptor(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept4")};
}

}  // namespace polyrail::test
