// Two processes that each copy half of every message. Neither waits for the other between
// messages, so the sum of their rates is a ceiling for any protocol on the same mechanism.
#pragma once

#include <atomic>

#include "mechanisms.h"

namespace polyrail::bench {

// Make it with make_shared_with_child(). Sequentially consistent: no timed loop touches it.
class TwoCores {
 public:
  // Never returns.
  template <typename Copy>
  int run_second(const Job& job, const Copy& copy_half) {
    second_rate_ = halves_per_second(job, copy_half);
    while (true) copy_half();
  }

  template <typename Copy>
  Count run_first(const Job& job, const Copy& copy_half) {
    const double rate = halves_per_second(job, copy_half);
    // Like the second, go on copying, so that neither is timed with the memory bus to itself.
    while (second_rate_ == 0) copy_half();
    return {.messages = (rate + second_rate_) / 2, .elapsed = std::chrono::seconds{1}};
  }

 private:
  template <typename Copy>
  double halves_per_second(const Job& job, const Copy& copy_half) {
    repeat(job.size, job.warm_up(), copy_half);
    ++warm_;
    while (warm_ < 2) copy_half();
    return repeat(job.size, job.time, copy_half).per_second();
  }

  std::atomic<int> warm_;
  std::atomic<double> second_rate_;
};

}  // namespace polyrail::bench
