// Seeded one-sided operations from one node to another's region, checked against the promises:
// each completes once, with the right bytes, its notification comes once and after its last byte,
// atomics apply once and in order, and nothing lands after an operation has ended.
#pragma once

#include <deque>
#include <vector>

#include "simulation/world.h"

namespace polyrail::sim {

class Errands : Pinned {
 public:
  Errands(Network& network, Node& from, Node& to, std::size_t count);

  // Posts a few, or none.
  void post_some();
  // Cancels one that is open, if there is one.
  void cancel_one();
  // At the target. Its memory counts as reused from the moment that this is quiet.
  void revoke();
  // Takes all completions of both nodes.
  void take_completions();

  [[nodiscard]] bool done() const;
  [[nodiscard]] std::size_t ended() const { return ended_; }
  [[nodiscard]] std::size_t ended_as(Status status) const;
  // Once all is done, and late frames have had their time.
  void check_afterwards();

 private:
  struct Errand {
    std::size_t number = 0;
    wire::Verb verb{};
    std::size_t at = 0;  // each has a stretch of the region to itself
    std::size_t size = 0;
    std::size_t page_bytes = 0;  // not 0: its pages land in reverse order
    bool notifies = false;
    std::vector<std::byte> local;
    Request request{};
    Status status = Status::busy;  // until it has ended
    bool unfenced = false;
    bool notified = false;
  };

  void post(Errand& errand);
  void on_completion(const Completion& completion);
  void on_notification(const Completion& completion);
  void end(Errand& errand, Status status);
  void check_bytes(const Errand& errand, ConstBytes landed) const;
  [[nodiscard]] Bytes stretch(const Errand& errand) {
    return std::span(memory_).subspan(errand.at, errand.size);
  }

  Network& network_;
  Node& from_;
  Node& to_;
  std::deque<Errand> errands_;
  std::vector<std::byte> memory_;  // the first word is for atomics
  std::shared_ptr<memory::Exposure> region_;
  Remote remote_;
  Counter counter_;
  std::size_t posted_ = 0;
  std::size_t ended_ = 0;
  std::size_t notes_due_ = 0;
  std::uint64_t atomics_posted_ = 0;
  bool revoking_ = false;
  bool revoked_ = false;
};

}  // namespace polyrail::sim
