// Two nodes that lose and remove each other again and again, and a sender that never looks at a
// completion. Its stream may have a gap only where it was refused a message, a flush has to report
// any write that did not land, and at its close all the rest arrives with no receive posted.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "simulation/world.h"

namespace polyrail::sim {

class Estrangement : Immovable {
 public:
  Estrangement(std::uint64_t seed, LogLevel log);

  // Throws Broken at the first promise that is not kept.
  void run();

  std::uint64_t gaps = 0;
  std::uint64_t received_after_close = 0;

 private:
  struct Message {
    std::vector<std::byte> payload;
    std::uint64_t refusals_before = 0;
    std::uint64_t request = 0;
    bool withdrawn = false;
  };

  void act();
  void leave_each_other();
  void send_some();
  void write();
  void flush();
  void receive_some(std::size_t most);
  void take(const Completion& completion);
  void close();

  // First, since the nodes may use them until they go.
  std::deque<Message> messages_;
  std::vector<std::byte> inbox_;
  std::array<std::uint64_t, 64> words_{};
  const std::uint64_t written_ = 1;

  World world_;
  Network& network_;
  Log story_;
  Node* sender_ = nullptr;
  Node* receiver_ = nullptr;
  std::shared_ptr<memory::LocalRegion> region_;
  Peer to_;
  std::uint64_t refusals_ = 0;
  std::size_t next_ = 0;               // the message after the last that was received
  std::size_t first_safe_ = SIZE_MAX;  // the first that was sent after all faults
  bool receiving_ = false;
  std::size_t writes_ = 0;
  std::size_t flushed_ = 0;
};

}  // namespace polyrail::sim
