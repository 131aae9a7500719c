// A seeded stream of messages from one node to another, checked against the promises: each
// completes once, matches in order and has the right bytes, and no buffer is touched afterwards.
#pragma once

#include <deque>
#include <vector>

#include "simulation/world.h"

namespace polyrail::sim {

class Stream : Pinned {
 public:
  Stream(Network& network, Node& from, Node& to, std::size_t messages);

  // Posts a few sends and receives, or none.
  void post_some();
  void on_completion(const Completion& completion);
  [[nodiscard]] bool done() const { return sent_ == total() && received_ == total(); }
  [[nodiscard]] std::size_t received() const { return received_; }
  // Buffers that were handed back must have stayed as they were left.
  void check_quiet() const;

 private:
  struct Message {
    Stream* stream = nullptr;
    std::size_t number = 0;
    std::uint64_t tag = 0;
    std::size_t size = 0;
    std::vector<std::byte> out;
    std::vector<std::byte> in;
    bool sent = false;
    bool received = false;
  };

  friend void take_completions(Node& node);
  [[nodiscard]] std::size_t total() const { return messages_.size(); }
  void post_send(Message& message);
  void post_receive(Message& message);

  Network& network_;
  Node& from_;
  Node& to_;
  Peer destination_;
  Peer source_;
  std::deque<Message> messages_;
  std::size_t sends_posted_ = 0;
  std::size_t receives_posted_ = 0;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
};

// Hands each completion of the node to its stream.
void take_completions(Node& node);

}  // namespace polyrail::sim
