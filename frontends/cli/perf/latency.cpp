// The latency test: one message goes back and forth.
#include <cstdint>

#include "perf/loops.h"
#include "perf/pattern.h"
#include "perf/stopwatch.h"

namespace polyrail::cli {
namespace {

// Either end of the ping-pong. Pings have even numbers and replies odd ones.
class Player {
 public:
  Player(Side& side, const Round& round)
      : side_(&side),
        round_(round),
        out_(side.buffers().slot(0, round.size)),
        in_(side.buffers().slot(1, round.size)),
        // Unless it is to be refilled, we never need to hear that the buffer is free.
        send_options_{.silent = !round.verify} {}

  // Sends, and only then posts the receive for the answer, while the message is under way.
  void play() {
    if (round_.verify) side_->buffers().fill(out_, Pattern{round_.number, messages_});
    if (round_.size <= max_inject_bytes) {
      side_->inject(out_, inject_options_);
    } else {
      side_->send(out_, send_options_);
      if (round_.verify) ++pending_;
    }
    ++messages_;
    expect();
  }

  void expect() {
    static_cast<void>(side_->receive(in_, receive_options_));
    ++pending_;
  }

  // Gives false if what came was the end of the round.
  bool await_message() {
    bool ended = false;
    while (pending_ != 0) {
      for (const Completion& completion : side_->next(1)) {
        side_->check(completion);
        --pending_;
        if (completion.operation == Operation::receive && is_end(completion, round_)) {
          check_count(completion.data, messages_);
          ended = true;
        }
      }
    }
    if (ended) return false;
    if (round_.verify) side_->buffers().check(in_, Pattern{round_.number, messages_});
    ++messages_;
    return true;
  }

  [[nodiscard]] std::uint64_t messages() const { return messages_; }

 private:
  Side* side_;
  Round round_;
  Bytes out_;
  Bytes in_;
  SendOptions send_options_;
  SendOptions inject_options_;
  ReceiveOptions receive_options_;
  std::uint64_t messages_ = 0;
  unsigned pending_ = 0;
};

}  // namespace

Timing measure_latency(Side& side, const Round& round, const Limit& limit, Progress& progress) {
  Player player{side, round};
  Stopwatch stopwatch{round.size};
  std::uint64_t last = limit.iterations;
  for (std::uint64_t done = 0; done < last; ++done) {
    player.play();
    if (stopwatch.tick()) {  // here, so that the clock too is read while the ping is under way
      const auto elapsed = stopwatch.read();
      progress.update(done);
      if (elapsed >= limit.time) last = done + 1;
    }
    player.await_message();
  }
  const auto elapsed = stopwatch.read();
  progress.finish(last);
  side.send_end(player.messages());
  // Silent sends leave no other sign that the rails' counters are final.
  side.await(Signal::confirm);
  return {
      .messages = player.messages(), .elapsed = elapsed, .longest_stall = stopwatch.longest_gap()};
}

void serve_latency(Side& side, const Round& round, Progress& /*progress*/) {
  Player player{side, round};
  player.expect();
  side.signal(Signal::ready);
  while (player.await_message()) player.play();
  side.signal(Signal::confirm);
}

}  // namespace polyrail::cli
