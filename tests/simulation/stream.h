// Messages from one node to another, checked against the promises: each completes once, matches in
// order and has the right bytes, one that was sent arrives, and no buffer is touched afterwards.
#pragma once

#include <vector>

#include "simulation/flow.h"

namespace polyrail::sim {

class Stream final : public Flow {
 public:
  // `name` sets its tags apart from those of other streams.
  Stream(Network& network, const Party& from, const Party& to, std::uint64_t name,
         std::size_t messages);

  bool post_some() override;
  void meddle() override;
  void on_completion(const Completion& completion, std::size_t number) override;
  [[nodiscard]] const char* awaited() const override;
  void check_afterwards() const override;

 private:
  // A send or a receive.
  struct Half {
    Ticket ticket{};
    std::vector<std::byte> buffer{};
    Request request{};
    Status status = Status::busy;  // until it has ended
    bool open = false;
    bool cancelled = false;  // by us
    bool unfenced = false;
  };

  struct Message {
    std::uint64_t tag = 0;
    std::size_t size = 0;
    Level level{};
    bool expendable = false;  // it has a tag of its own, so that losing it moves no other
    bool arrived = false;
    Half send{};
    Half receive{};
  };

  void post_send(Message& message);
  void post_receive(Message& message);
  void note_posted(Half& half, const Party& party, Request request);
  void on_sent(Message& message, Status status);
  void on_received(Message& message, const Completion& completion);
  void on_arrival(const Message& message, const Completion& completion);

  Peer destination_;
  Peer source_;
  std::uint64_t ignore_;
  std::vector<Message> messages_;
  std::size_t sends_posted_ = 0;
  std::size_t receives_posted_ = 0;
  std::size_t receives_lag_;  // they wait for this many sends, so that messages lie unmatched
};

}  // namespace polyrail::sim
