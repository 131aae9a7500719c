// Picks the faster way to move one kind of a link's large transfers, for each power of two, by
// timing both.
//
// No fixed rule would do: the ring can win between cores that share a cache, and be four times
// slower between cores that do not, and processes move. Trying the slower way is kept to about one
// part in sixty-four of the time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/time.h"

namespace polyrail::rail::shm {

enum class Way : std::uint8_t { attach, bounce };

class CopyChooser {
 public:
  // `guess` is the way until there are measurements.
  explicit CopyChooser(Way guess);

  // Each begin() is followed by one end(), with the same size and the way that it gave.
  Way begin(std::size_t size, Time now) noexcept;
  void end(std::size_t size, Way way, Time now) noexcept;

 private:
  // Counts only time in which all transfers under way go the current way.
  struct Sample {
    bool warm = false;  // one transfer has ended, which may have begun beside the other way
    std::uint64_t transfers = 0;
    std::uint64_t bytes = 0;
    Duration busy{};
  };

  struct SizeClass {
    Way way = Way::attach;  // for transfers that begin now
    bool on_trial = false;
    std::array<std::uint32_t, 2> active{};  // by way
    Time last_event{};
    Sample sample;
    double best_rate = 0;     // of the way that is not on trial, in its latest samples
    double patience = 0;      // how many trials' worth of transfers to allow before the next
    std::uint64_t begun = 0;  // since the way last changed

    [[nodiscard]] bool unmixed() const noexcept;
    void pass_time(Time now) noexcept;
    void judge() noexcept;
    void change_way() noexcept;
  };

  SizeClass& class_of(std::size_t size) noexcept;

  std::array<SizeClass, 14> classes_;  // up to 32 KiB, 64 KiB, ... 128 MiB, and beyond
};

}  // namespace polyrail::rail::shm
