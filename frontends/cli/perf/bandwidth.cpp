// The bandwidth test: the client streams messages, and the server confirms the last.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "perf/loops.h"
#include "perf/pattern.h"
#include "perf/stopwatch.h"

namespace polyrail::cli {
namespace {

// One place in the window.
struct Slot {
  Bytes buffer;
  Request request;
  bool done = false;
};

std::vector<Slot> make_window(const Side& side, const Round& round) {
  std::vector<Slot> slots(round.window);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    slots[i].buffer = side.buffers().slot(round.verify ? i : 0, round.size);
  }
  return slots;
}

// Keeps up to a window of sends pending. Injected messages never are: only `busy` holds them back.
class Sender {
 public:
  Sender(Side& side, const Round& round)
      : side_(&side), round_(round), slots_(make_window(side, round)) {
    free_.reserve(slots_.size());
    for (Slot& slot : slots_) free_.push_back(&slot);
  }

  void send(std::uint64_t message) {
    if (free_.empty()) reclaim();
    Slot* slot = free_.back();
    if (round_.verify) side_->buffers().fill(slot->buffer, Pattern{round_.number, message});
    // inject() would have to wait for each copy from the GPU.
    if (round_.size <= max_inject_bytes && !side_->buffers().on_gpu()) {
      side_->inject(slot->buffer, options_);
    } else {
      free_.pop_back();
      options_.context = slot;
      side_->send(slot->buffer, options_);
    }
  }

  void drain() {
    while (free_.size() < slots_.size()) reclaim();
  }

 private:
  void reclaim() {
    for (const Completion& completion : side_->next(round_.window)) {
      side_->check(completion);
      free_.push_back(static_cast<Slot*>(completion.context));
    }
  }

  Side* side_;
  Round round_;
  std::vector<Slot> slots_;
  std::vector<Slot*> free_;
  SendOptions options_;
};

// Keeps a window of receives posted. They match in order but may complete in any, so the slots form
// a ring, and a message counts as delivered once all before it are.
class Receiver {
 public:
  Receiver(Side& side, const Round& round)
      : side_(&side), round_(round), slots_(make_window(side, round)), oldest_(slots_.data()) {
    for (Slot& slot : slots_) post(slot);
  }

  // Gives the longest stall.
  std::chrono::nanoseconds receive_all(Progress& progress) {
    Stopwatch stopwatch{round_.size};
    while (oldest_ != end_) {
      for (const Completion& completion : side_->next(round_.window)) {
        if (!note(completion)) continue;
        do {
          deliver();
          if (stopwatch.tick()) {
            stopwatch.read();
            progress.update(delivered_);
          }
        } while (early_ != 0 && take_early());
      }
    }
    stopwatch.read();
    progress.finish(delivered_);
    check_count(announced_, delivered_);
    return stopwatch.longest_gap();
  }

  void withdraw_unused() {
    for (const Slot& slot : slots_) {
      if (&slot != end_) side_->withdraw(slot.request);
    }
  }

 private:
  void post(Slot& slot) {
    options_.context = &slot;
    slot.request = side_->receive(slot.buffer, options_);
  }

  // Whether it is the oldest message.
  bool note(const Completion& completion) {
    side_->check(completion);
    auto* slot = static_cast<Slot*>(completion.context);
    if (is_end(completion, round_)) [[unlikely]] {
      end_ = slot;
      announced_ = completion.data;
      return false;
    }
    if (slot == oldest_) [[likely]]
      return true;
    slot->done = true;
    ++early_;
    side_->note_waiting();
    return false;
  }

  // Whether the oldest message had completed ahead of its turn.
  bool take_early() {
    if (!oldest_->done) return false;
    oldest_->done = false;
    --early_;
    return true;
  }

  void deliver() {
    if (round_.verify) side_->buffers().check(oldest_->buffer, Pattern{round_.number, delivered_});
    ++delivered_;
    post(*oldest_);
    oldest_ = oldest_ == &slots_.back() ? slots_.data() : oldest_ + 1;
  }

  Side* side_;
  Round round_;
  std::vector<Slot> slots_;
  Slot* oldest_;
  const Slot* end_ = nullptr;  // the slot that took the end of the round
  ReceiveOptions options_;
  std::size_t early_ = 0;  // slots that are done
  std::uint64_t delivered_ = 0;
  std::uint64_t announced_ = 0;
};

}  // namespace

Timing measure_bandwidth(Side& side, const Round& round, const Limit& limit, Progress& progress) {
  Sender sender{side, round};
  Stopwatch stopwatch{round.size};
  std::uint64_t sent = 0;
  while (sent < limit.iterations) {
    sender.send(sent++);
    if (stopwatch.tick()) {
      const auto elapsed = stopwatch.read();
      progress.update(sent);
      if (elapsed >= limit.time) break;
    }
  }
  side.send_end(sent);
  sender.drain();
  const std::chrono::nanoseconds stall{static_cast<std::int64_t>(side.await(Signal::confirm))};
  return {.messages = sent, .elapsed = stopwatch.read(), .longest_stall = stall};
}

void serve_bandwidth(Side& side, const Round& round, Progress& progress) {
  Receiver receiver{side, round};
  side.signal(Signal::ready);
  side.signal(Signal::confirm, receiver.receive_all(progress).count());
  receiver.withdraw_unused();
}

}  // namespace polyrail::cli
