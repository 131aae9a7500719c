// The write, read, pages and atomic tests: the client works on the server's region.
//
// The server learns nothing of single transfers. So under --verify they come in bursts of one
// window, and between two bursts it checks what was written, or fills in what will be read.
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "perf/loops.h"
#include "perf/pages.h"
#include "perf/stopwatch.h"
#include "perf/sums.h"

namespace polyrail::cli {
namespace {

// The data of Signal::landed.
struct Landed {
  std::uint64_t transfers = 0;  // since the round began
  bool last = false;

  [[nodiscard]] std::uint64_t encode() const { return (2 * transfers) + (last ? 1 : 0); }
  static Landed decode(std::uint64_t data) {
    return {.transfers = data / 2, .last = data % 2 != 0};
  }
};

// Keeps a window of transfers pending. They may complete in any order, so the slots form a ring,
// and a transfer counts as delivered once all before it are.
class Initiator {
 public:
  Initiator(Side& side, const Round& round)
      : side_(&side),
        round_(round),
        ours_(round, Role::client),
        theirs_(round, Role::server),
        operands_(round.test == Test::atomic ? round.size : 0, std::byte{1}),
        slots_(round.window),
        oldest_(slots_.data()),
        next_(slots_.data()) {
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const std::size_t index = round.verify ? i : 0;
      slots_[i].buffer = side.buffers().slot(index, round.bytes());
      slots_[i].at = round.test == Test::atomic ? 0 : Buffers::offset(index, round.bytes());
    }
  }

  [[nodiscard]] std::uint64_t posted() const { return posted_; }
  [[nodiscard]] std::uint64_t delivered() const { return delivered_; }

  // The window must have room.
  void post() {
    if (round_.verify) fill(*next_);
    options_.context = next_;
    side_->transfer([this](Endpoint& endpoint, Remote remote) { return call(endpoint, remote); });
    ++posted_;
    next_ = after(next_);
  }

  // Waits for the oldest pending transfer.
  void deliver() {
    while (!oldest_->done) {
      for (const Completion& completion : side_->next(round_.window)) {
        side_->check(completion);
        static_cast<Slot*>(completion.context)->done = true;
      }
      if (!oldest_->done) side_->note_waiting();
    }
    if (round_.verify && !is_writing(round_.test))
      side_->buffers().check(oldest_->buffer, ours_, delivered_);
    oldest_->done = false;
    ++delivered_;
    oldest_ = after(oldest_);
  }

 private:
  struct Slot {
    Bytes buffer;
    std::uint64_t at = 0;  // in the server's region
    bool done = false;
  };

  Slot* after(Slot* slot) { return slot == &slots_.back() ? slots_.data() : slot + 1; }

  void fill(const Slot& slot) {
    if (is_writing(round_.test)) side_->buffers().fill(slot.buffer, ours_, posted_);
    if (round_.test == Test::atomic) fill_operands(operands_, round_.number, posted_);
  }

  Request call(Endpoint& endpoint, Remote remote) {
    const Slot& slot = *next_;
    if (round_.test == Test::write) return endpoint.write(slot.buffer, remote, slot.at, options_);
    if (round_.test == Test::read) return endpoint.read(slot.buffer, remote, slot.at, options_);
    if (round_.test == Test::pages) {
      return endpoint.write_pages(slot.buffer, ours_.list(), remote, theirs_.list(),
                                  {.page_bytes = round_.size, .remote = {.start = slot.at}},
                                  options_);
    }
    return endpoint.atomic(remote, slot.at,
                           {.op = AtomicOp::add,
                            .type = type_of_values(round_.size),
                            .operands = operands_,
                            .previous = slot.buffer},
                           options_);
  }

  Side* side_;
  Round round_;
  Pages ours_;
  Pages theirs_;
  std::vector<std::byte> operands_;
  std::vector<Slot> slots_;
  Slot* oldest_;
  Slot* next_;
  TransferOptions options_;
  std::uint64_t posted_ = 0;
  std::uint64_t delivered_ = 0;
};

// The server's part in --verify.
class Checker {
 public:
  Checker(Side& side, const Round& round)
      : side_(&side), round_(round), pages_(round, Role::server) {
    if (round.test == Test::atomic) side_->buffers().fill(slot(0), pages_, 0);
  }

  void prepare_burst() {
    if (round_.test == Test::read) {
      for (std::size_t i = 0; i < round_.window; ++i)
        side_->buffers().fill(slot(i), pages_, checked_ + i);
    }
    side_->order_memory();
  }

  void check_burst(std::uint64_t transfers) {
    side_->order_memory();
    if (round_.test == Test::atomic) side_->buffers().check(slot(0), pages_, transfers);
    if (is_writing(round_.test)) {
      for (std::uint64_t i = checked_; i < transfers; ++i)
        side_->buffers().check(slot(i), pages_, i);
    }
    checked_ = transfers;
  }

 private:
  [[nodiscard]] Bytes slot(std::uint64_t transfer) const {
    return side_->buffers().slot(transfer % round_.window, round_.bytes());
  }

  Side* side_;
  Round round_;
  Pages pages_;
  std::uint64_t checked_ = 0;
};

}  // namespace

Timing measure_one_sided(Side& side, const Round& round, const Limit& limit, Progress& progress) {
  Initiator initiator{side, round};
  Stopwatch stopwatch{round.bytes()};
  std::uint64_t last = limit.iterations;
  const auto deliver = [&] {
    initiator.deliver();
    if (!stopwatch.tick()) return;
    const auto elapsed = stopwatch.read();
    progress.update(initiator.delivered());
    if (elapsed >= limit.time) last = initiator.posted();
  };
  while (initiator.delivered() < last) {
    if (round.verify && initiator.posted() != 0) {
      side.signal(Signal::landed, Landed{.transfers = initiator.posted()}.encode());
      side.await(Signal::ready);
    }
    do {
      while (initiator.posted() < last &&
             initiator.posted() - initiator.delivered() < round.window) {
        initiator.post();
      }
      deliver();
    } while (!round.verify && initiator.posted() < last);
    while (initiator.delivered() < initiator.posted()) deliver();
  }
  // A completion is the target's confirmation, so what follows is off the clock.
  const auto elapsed = stopwatch.read();
  progress.finish(last);
  side.signal(Signal::landed, Landed{.transfers = last, .last = true}.encode());
  side.await(Signal::confirm);
  return {
      .messages = last * round.pages, .elapsed = elapsed, .longest_stall = stopwatch.longest_gap()};
}

void serve_one_sided(Side& side, const Round& round, Progress& /*progress*/) {
  std::optional<Checker> checker;
  if (round.verify) checker.emplace(side, round);
  for (Landed landed; !landed.last;) {
    if (checker) checker->prepare_burst();
    side.signal(Signal::ready);
    landed = Landed::decode(side.await_as_target(Signal::landed));
    if (checker) checker->check_burst(landed.transfers);
  }
  side.signal(Signal::confirm);
}

}  // namespace polyrail::cli
