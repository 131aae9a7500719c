// Endless traffic of every kind in both directions, which checks all that it moves.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "support/network.h"

namespace polyrail::test {

// Both sides make one. It flows only within its calls, which throw at the first thing that is
// wrong.
class Mix {
 public:
  explicit Mix(HostSide& side);
  ~Mix();
  Mix(const Mix&) = delete;
  Mix& operator=(const Mix&) = delete;

  void run_until(const std::string& awaited, const std::function<bool()>& condition);
  void run_for(Clock::duration time);
  // Runs `action` on another thread, so that it meets operations in flight.
  void during(const std::function<void()>& action);
  // Returns once all that was in flight has ended, and later operations of each kind have too.
  void advance();
  // Lets everything end, and compares the two sides' counts.
  void finish();

  // The other side's whole part: it runs until this one finishes.
  static void follow(HostSide& side);

 private:
  static constexpr std::size_t window = sanitized ? 6 : 12;
  static constexpr std::size_t places = 3;
  static constexpr std::size_t capacity = (sanitized ? 160 : 768) * kib;

  // Holds one operation at a time. `number` gives its size and contents.
  struct Slot {
    Buffer buffer;
    Request request{};
    std::uint64_t number = 0;
    std::uint64_t previous = 0;  // of an atomic
    std::uint64_t ended = 0;
    bool busy = false;
  };

  // Operations that are posted in the order of their numbers.
  struct Stream {
    std::array<Slot, window> slots{};
    std::uint64_t posted = 0;

    Slot* take();
    [[nodiscard]] std::uint64_t ended() const;
  };

  // A part of the peer's region. We write it, the peer checks it when notified and answers with a
  // notification of its own, and we read it back.
  struct Place : Slot {
    bool written = false;
    bool checked = false;
  };

  void step();
  void post();
  void write(Place& place);
  void read_back(Place& place);
  void handle(const Completion& completion);
  void handle_notification(const Completion& completion);
  void posted(Request request, const char* what) const;
  [[nodiscard]] std::vector<std::uint64_t> progress() const;
  [[nodiscard]] std::uint64_t places_ended() const;

  Side& side_;
  Buffer exposed_;
  std::uint64_t sum_ = 0;  // of the peer's atomics
  Region region_;
  Remote remote_;
  Counter counter_;
  Stream sends_;
  Stream receives_;
  Stream atomics_;
  std::array<Place, places> places_{};
  std::array<std::uint64_t, places> notified_{};  // how often, for each place of ours
  bool finishing_ = false;
  bool finished_ = false;
};

}  // namespace polyrail::test
