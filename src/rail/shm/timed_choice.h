// Asks a CopyChooser which way to go, and tells it how long that took.
#pragma once

#include <memory>

#include "os/system.h"
#include "rail/direct.h"
#include "rail/shm/copy_chooser.h"

namespace polyrail::rail::shm {

class ChoiceStopwatch final : public Stopwatch {
 public:
  ChoiceStopwatch(std::shared_ptr<CopyChooser> chooser, std::size_t size) noexcept
      : chooser_(std::move(chooser)), size_(size), way_(chooser_->begin(size, os::now())) {}
  ~ChoiceStopwatch() override { chooser_->end(size_, way_, os::now()); }

  [[nodiscard]] Way way() const noexcept { return way_; }

 private:
  std::shared_ptr<CopyChooser> chooser_;
  std::size_t size_;
  Way way_;
};

struct TimedChoice {
  Way way{};
  std::unique_ptr<Stopwatch> stopwatch{};  // to be kept for as long as the transfer lasts
};

inline TimedChoice choose_way(const std::shared_ptr<CopyChooser>& chooser, std::size_t size) {
  if (const std::optional<Way> way = chooser->pass(size)) return {.way = *way};
  auto stopwatch = std::make_unique<ChoiceStopwatch>(chooser, size);
  return {.way = stopwatch->way(), .stopwatch = std::move(stopwatch)};
}

}  // namespace polyrail::rail::shm
