// A connection to an endpoint that speaks the wire format by hand, and so can get it wrong.
#pragma once

#include <optional>

#include "rail/ring.h"
#include "rail/shm/segment.h"
#include "support/path.h"
#include "wire/frame.h"

namespace polyrail::test {

template <typename... Fields>
Buffer bytes_of(const Fields&... fields) {
  Buffer bytes((sizeof fields + ...));
  std::byte* to = bytes.data();
  ((to = store(to, fields)), ...);
  return bytes;
}

// The shared memory that a link over shm starts with. The defaults are right.
struct SegmentOffer {
  rail::shm::Preface preface{.ring_bytes = rail::shm::min_ring_bytes};
  std::size_t file_bytes = rail::shm::segment_bytes(rail::shm::min_ring_bytes);
  bool sealed = true;
  bool attached = true;
};

class RawLink {
 public:
  // Connects to the endpoint's Unix socket, or to its port on 127.0.0.1, and says nothing.
  RawLink(Path path, const Address& target);
  ~RawLink();
  RawLink(const RawLink&) = delete;
  RawLink& operator=(const RawLink&) = delete;

  // Straight to the socket. A connection that was dropped takes anything.
  void write(ConstBytes bytes) const;
  // Frames can follow this. Over TCP it does nothing.
  void start(const SegmentOffer& offer = {});
  void send_frame(ConstBytes frame);
  // The rail's framing for a frame of this length, without the frame.
  void send_length(std::uint32_t length);
  Buffer receive_frame();

  [[nodiscard]] wire::Greeting hello() const;
  void send_hello(const wire::Greeting& greeting);
  // The whole handshake. Returns the welcome.
  wire::Greeting shake_hands();

  // Whether the endpoint closes the connection within `time`.
  [[nodiscard]] bool dropped(std::chrono::milliseconds time) const;
  void hang_up() { socket_ = {}; }

  // Of the endpoint that this link claims to come from.
  [[nodiscard]] Address address() const;
  [[nodiscard]] Bytes shared_memory() const { return memory_; }
  [[nodiscard]] rail::shm::Segment& segment() const;

 private:
  void read(Bytes bytes) const;
  void ring_doorbell() const;

  bool shm_;
  wire::Card target_;
  wire::Card own_;
  Descriptor socket_;
  Bytes memory_;
  rail::RingWriter writer_;
  rail::RingReader reader_;
};

}  // namespace polyrail::test
