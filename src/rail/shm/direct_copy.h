// One payload copied by both processes at once, each claiming its pieces in a shared slot.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "os/system.h"
#include "rail/direct.h"
#include "rail/shm/attach.h"
#include "rail/shm/connection.h"
#include "rail/shm/copy_chooser.h"

namespace polyrail::rail::shm {

// What a link shares with its direct copies, which may outlive it.
struct Shared {
  Connection connection;
  Attach attach{connection};
  CopyChooser chooser;
  std::vector<std::uint16_t> free_slots;  // has room for all that were ever taken
  std::size_t slots_made = 0;
  std::size_t receives = 0;  // under way
};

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
                                                   const wire::Offer& offer, Bytes destination);

}  // namespace polyrail::rail::shm
