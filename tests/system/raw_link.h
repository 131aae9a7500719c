// A connection to or from an endpoint that speaks the wire format by hand, and so can get it wrong.
#pragma once

#include <optional>

#include "rail/ring.h"
#include "rail/shm/segment.h"
#include "support/path.h"
#include "wire/greeting.h"

namespace polyrail::test {

template <typename... Fields>
Buffer bytes_of(const Fields&... fields) {
  Buffer bytes((sizeof fields + ...));
  std::byte* to = bytes.data();
  ((to = store(to, fields)), ...);
  return bytes;
}

inline wire::Type type_of(ConstBytes frame) { return load<wire::Header>(frame.data()).type; }
inline ConstBytes body_of(ConstBytes frame) { return frame.subspan(sizeof(wire::Header)); }
// Throws unless the frame is a hello, a challenge or a refusal, whichever `type` says.
wire::Greeting greeting_in(ConstBytes frame, wire::Type type);

// The frames of one handshake, and what the endpoint said in it under seal.
struct Handshake {
  Buffer hello{};
  Buffer challenge{};
  Buffer response{};
  Buffer welcome{};
  wire::Unsealed said{};
};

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
  // Whether a frame has come that is yet to be received.
  [[nodiscard]] bool has_frame();

  [[nodiscard]] wire::Greeting hello() const;
  void send_greeting(wire::Type type, const wire::Greeting& greeting);
  // The response to `challenge` of one who takes `dialled` for the endpoint's address.
  [[nodiscard]] Buffer response_to(const wire::Greeting& challenge,
                                   const wire::AddressInfo& dialled) const;
  // The whole handshake, as the side that dialled, and as the other.
  Handshake shake_hands();
  Handshake answer_handshake();

  // Whether the endpoint closes the connection within `time`.
  [[nodiscard]] bool dropped(std::chrono::milliseconds time) const;
  void hang_up() { socket_ = {}; }

  // Of the endpoint that this link claims to come from.
  [[nodiscard]] Address address() const;
  [[nodiscard]] Bytes shared_memory() const { return memory_; }
  [[nodiscard]] rail::shm::Segment& segment() const;

 private:
  friend class RawListener;
  RawLink(const wire::AddressInfo& own, Descriptor accepted);

  void map(const Descriptor& file, std::size_t ring_bytes, std::size_t side);
  [[nodiscard]] Buffer sealed(const wire::LinkKey& key, wire::Type type, wire::Terms terms) const;
  void read(Bytes bytes) const;
  void ring_doorbell() const;

  bool shm_;
  wire::AddressInfo target_;
  wire::AddressInfo own_;
  Descriptor socket_;
  Bytes memory_;
  rail::RingWriter writer_;
  rail::RingReader reader_;
};

// Listens as an endpoint would, at a Unix socket or on 127.0.0.1, for `neighbour` to dial.
class RawListener {
 public:
  RawListener(Path path, const Address& neighbour);

  [[nodiscard]] Address address() const;
  // The next connection, on which frames can follow.
  [[nodiscard]] RawLink accept() const;

 private:
  wire::AddressInfo own_;
  Descriptor socket_;
};

}  // namespace polyrail::test
