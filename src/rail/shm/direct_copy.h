// One message copied by both processes at once, each claiming its pieces in a shared slot.
#pragma once

#include <cstdint>
#include <memory>

#include "os/system.h"
#include "rail/direct.h"
#include "rail/shm/far_memory.h"
#include "rail/shm/shared.h"

namespace polyrail::rail::shm {

// Asks the chooser which way to go, and tells it how long that took.
class TimedChoice final : public Stopwatch {
 public:
  TimedChoice(std::shared_ptr<Shared> shared, std::size_t size) noexcept
      : shared_(std::move(shared)), size_(size), way_(shared_->chooser.begin(size, os::now())) {}
  ~TimedChoice() override { shared_->chooser.end(size_, way_, os::now()); }

  [[nodiscard]] Way way() const noexcept { return way_; }

 private:
  std::shared_ptr<Shared> shared_;
  std::size_t size_;
  Way way_;
};

// Null if all our slots are in use.
std::unique_ptr<DirectSend> make_direct_send(const std::shared_ptr<Shared>& shared,
                                             ConstBytes source, wire::Offer& offer);
// Null if the offer is impossible.
std::unique_ptr<DirectReceive> make_direct_receive(const std::shared_ptr<Shared>& shared,
                                                   const wire::Offer& offer, FarBuffer source,
                                                   Bytes destination);

}  // namespace polyrail::rail::shm
