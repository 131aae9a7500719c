// Reads a TCP stream: frames into a buffer of its own, and the payload of chunks straight into
// the caller's memory.
#pragma once

#include "base/byte_queue.h"
#include "rail/tcp/framing.h"

namespace polyrail::rail::tcp {

class Inbox {
 public:
  enum class Step : std::uint8_t {
    delivered,  // a frame, or a stage of a chunk
    paused,     // a frame, and the sink wants no more for now
    starved,    // read() has to come first
    malformed,
  };

  Step deliver(Sink& sink, Link& link);
  // Makes one system call, and returns what recv would. It may only follow Step::starved.
  ssize_t read(int socket);

  [[nodiscard]] bool in_chunk() const noexcept { return in_chunk_; }
  // Drops the rest of the chunk under way, if it is the owner's.
  void withdraw(std::uint64_t owner) noexcept;
  // Drops the rest of the chunk since its memory is not there, and tells the sink.
  void fault(Sink& sink, Link& link);
  void trim() noexcept;
  // Drops the rest of the chunk under way.
  void drop() noexcept;

 private:
  static constexpr std::size_t least_read = 4096;

  Step begin_chunk(Sink& sink, Link& link, Prefix prefix);
  Step continue_chunk(Sink& sink, Link& link);
  ssize_t read_payload(int socket);

  ByteQueue bytes_;
  std::size_t read_size_ = least_read;
  std::size_t missing_ = 0;  // of the frame that is partly here

  std::size_t taken_ = 0;  // bytes of frames since the socket last ran dry
  bool full_ = false;      // the last read filled its room
  bool in_chunk_ = false;
  std::size_t chunk_left_ = 0;
  PartCursor payload_;
  Landing landing_;
};

}  // namespace polyrail::rail::tcp
