// Picks the faster of two ways to move one kind of a link's large transfers, for each power of two,
// by timing both.
//
// No fixed rule would do: the ring can win between cores that share a cache, and be four times
// slower between cores that do not, and processes move. Trying the slower way is kept to about one
// part in sixty-four of the time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/time.h"

namespace polyrail::rail::shm {

enum class Way : std::uint8_t { one, other };

class CopyChooser {
 public:
  // The guesses stand until there are measurements, which begin after `trusted` transfers of a
  // size. The second guess is for up to 64 KiB.
  CopyChooser(Way guess, Way guess_if_short, std::uint32_t trusted = 0);

  // Gives the way for a transfer that need not be timed, which most need not. For any other,
  // begin() has to follow.
  std::optional<Way> pass(std::size_t size) noexcept;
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
    Way way{};                              // for transfers that begin now
    std::array<std::uint32_t, 2> active{};  // by way
    Time last_event{};
    Duration stretch{};  // since the last pause
    Sample sample;
    // A round samples one way and then, as a trial, the other.
    std::array<double, 2> best_rates{};  // by way
    std::uint32_t samples = 0;
    std::uint32_t untimed = 0;  // how many transfers are to pass before the next round

    [[nodiscard]] bool idle() const noexcept { return active[0] + active[1] == 0; }
    [[nodiscard]] bool unmixed() const noexcept;
    void pass_time(Time now) noexcept;
    void judge() noexcept;
  };

  SizeClass& class_of(std::size_t size) noexcept;

  std::array<SizeClass, 14> classes_;  // up to 32 KiB, 64 KiB, ... 128 MiB, and beyond
};

}  // namespace polyrail::rail::shm
