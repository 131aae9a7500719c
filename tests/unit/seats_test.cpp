// The gates that let one thread at a time past a shared endpoint's mutex.
#include "os/seats.h"

#include <gtest/gtest.h>

#include <mutex>
#include <thread>
#include <vector>

namespace polyrail::os {
namespace {

class Counter {
 public:
  // Returns whether it did without the mutex.
  bool add() {
    if (seats_.try_enter()) {
      ++count_;
      open_gate_->leave();
      return true;
    }
    const std::lock_guard lock(mutex_);
    seats_.claim();
    ++count_;
    if (Gate* const gate = seats_.offer()) {
      open_gate_ = gate;
      gate->open(birth_);
    }
    return false;
  }
  [[nodiscard]] std::uint64_t count() const { return count_; }

 private:
  Birth birth_;
  std::mutex mutex_;
  Seats seats_;
  Gate* open_gate_ = nullptr;
  std::uint64_t count_ = 0;
};

TEST(Seats, AThreadThatIsAloneLeavesTheMutexUntilAnotherComes) {
  Counter counter;
  EXPECT_FALSE(counter.add());
  for (int i = 0; i < 1000; ++i) counter.add();
  EXPECT_TRUE(counter.add());
  std::thread([&] { EXPECT_FALSE(counter.add()); }).join();
  EXPECT_FALSE(counter.add());
}

TEST(Seats, ThreadsThatTakeEachOthersSeatsLoseNoUpdate) {
  constexpr std::uint64_t each = 300'000;
  Counter counter;
  std::atomic<std::uint64_t> seated{0};
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        std::uint64_t own = 0;
        for (std::uint64_t i = 1; i <= each; ++i) {
          own += counter.add() ? 1 : 0;
          if (i % 20'000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(12));
        }
        seated += own;
      });
    }
  }
  EXPECT_EQ(counter.count(), 3 * each);
  EXPECT_GT(seated, 0U);
}

}  // namespace
}  // namespace polyrail::os
