// One-sided operations from one node to another's region, checked against the promises: each
// completes once, with the right bytes, its notification and its count come once and after its last
// byte, atomics apply once and in order, and nothing lands after an operation has ended.
#pragma once

#include <array>
#include <vector>

#include "simulation/flow.h"

namespace polyrail::sim {

class Errands final : public Flow {
 public:
  Errands(Network& network, const Party& from, const Party& to, std::size_t count);

  bool post_some() override;
  void meddle() override;
  void on_completion(const Completion& completion, std::size_t number) override;
  [[nodiscard]] const char* awaited() const override;
  void check_afterwards() const override;

 private:
  struct Errand {
    Ticket ticket{};
    wire::Verb verb{};
    std::size_t at = 0;  // each has a stretch of the region to itself
    std::size_t size = 0;
    std::size_t page_bytes = 0;  // not 0: its pages land in reverse order
    bool notifies = false;
    bool only_notifies = false;
    bool follows_all = false;  // its notification is lone or fenced
    std::vector<std::byte> local{};
    Request request{};
    Status status = Status::busy;  // until it has ended
    bool cancelled = false;        // by us
    bool unfenced = false;
    std::size_t told_at = SIZE_MAX;  // how many had been posted when we cancelled it, or saw it end
    bool notified = false;
    bool reused = false;  // its stretch
  };

  [[nodiscard]] std::unique_ptr<engine::RmaOp> make_job(Errand& errand);
  void post(Errand& errand);
  void on_notification(Errand& errand);
  void end(Errand& errand, Status status);
  [[nodiscard]] bool follows_unseen_failure(const Errand& note) const;
  void check_success(const Errand& errand);
  void check_bytes(const Errand& errand, ConstBytes landed) const;
  void check_counts() const;
  void reuse_stretch(Errand& errand);
  [[nodiscard]] Bytes stretch(const Errand& errand) {
    return std::span(memory_).subspan(errand.at, errand.size);
  }

  std::vector<Errand> errands_;
  std::vector<std::byte> memory_;  // the first word is for atomics
  std::shared_ptr<memory::LocalRegion> region_;
  Peer peer_;
  Remote remote_;
  Counter counter_;
  Ticket revocation_;
  std::size_t posted_ = 0;
  std::size_t refused_ = 0;
  std::size_t ended_ = 0;
  std::array<std::uint64_t, 3> succeeded_{};  // by verb
  std::uint64_t atomics_posted_ = 0;
  bool revoking_ = false;
  bool revoked_ = false;  // and quiet, so its memory has been reused
};

}  // namespace polyrail::sim
