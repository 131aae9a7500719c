#include "system/raw_link.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cinttypes>

#include "rail/rail.h"

namespace polyrail::test {
namespace {

namespace shm = rail::shm;

constexpr std::size_t ring_bytes = shm::min_ring_bytes;

Descriptor connect_to(const void* address, std::size_t size) {
  const auto* const generic = static_cast<const sockaddr*>(address);
  Descriptor socket(::socket(generic->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  checked(connect(socket.get(), generic, static_cast<socklen_t>(size)), "connect");
  return socket;
}

Descriptor connect_to_name(std::uint64_t identity) {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  const int length = std::snprintf(&name.sun_path[1], 64, "polyrail-%016" PRIx64, identity);
  return connect_to(&name, offsetof(sockaddr_un, sun_path) + 1 + length);
}

Descriptor connect_to_port(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return connect_to(&address, sizeof address);
}

}  // namespace

RawLink::RawLink(Path path, const Address& target)
    : shm_(path != Path::tcp4),
      target_(wire::decode(target.bytes())),
      socket_(shm_ ? connect_to_name(target_.identity) : connect_to_port(target_.port)) {
  static std::uint64_t links_made = 0;
  own_.identity = ++links_made;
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

void RawLink::start(const SegmentOffer& offer) {
  if (!shm_) return;
  const Descriptor file(memfd_create("raw", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  checked(ftruncate(file.get(), static_cast<off_t>(offer.file_bytes)), "ftruncate");
  if (offer.sealed) {
    checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "sealing");
  }
  constexpr std::size_t size = shm::segment_bytes(ring_bytes);
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) checked(-1, "mmap");
  memory_ = {static_cast<std::byte*>(memory), size};
  const Bytes rings = memory_.subspan(sizeof(shm::Segment));
  writer_ = rail::RingWriter({rings.first(ring_bytes), segment().sides[1].head});
  reader_ = rail::RingReader({rings.last(ring_bytes), segment().sides[0].head});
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
    writer_.publish(rail::Kind::frame, length);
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

wire::Greeting RawLink::hello() const {
  return {.magic = wire::magic,
          .versions = {},
          .target = target_.identity,
          .secret = target_.secret,
          .address_bytes = static_cast<std::uint16_t>(wire::encode(own_).size()),
          .incarnation = 1,
          .epoch = 2,
          .lane = (shm_ ? rail::lanes::shm : rail::lanes::loopback).id,
          .credit = wire::max_credit};
}

void RawLink::send_hello(const wire::Greeting& greeting) {
  Buffer frame = bytes_of(wire::Header{.type = wire::Type::hello}, greeting);
  for (const std::byte byte : wire::encode(own_)) frame.push_back(byte);
  send_frame(frame);
}

wire::Greeting RawLink::shake_hands() {
  start();
  send_hello(hello());
  const Buffer answer = receive_frame();
  if (load<wire::Header>(answer.data()).type != wire::Type::welcome) {
    throw std::runtime_error("the endpoint refused a good hello");
  }
  send_frame(bytes_of(wire::Header{.type = wire::Type::ack}));
  return load<wire::Greeting>(&answer.at(sizeof(wire::Header)));
}

bool RawLink::dropped(std::chrono::milliseconds time) const {
  pollfd end{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return poll(&end, 1, static_cast<int>(time.count())) > 0;
}

Address RawLink::address() const { return Address::from_bytes(wire::encode(own_)); }

shm::Segment& RawLink::segment() const { return *reinterpret_cast<shm::Segment*>(memory_.data()); }

}  // namespace polyrail::test
