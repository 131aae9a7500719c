#include "cuda/merger.h"

#include <algorithm>
#include <exception>

namespace polyrail::cuda {

struct Merger::Batch {
  Plan plan;
  std::vector<Move> moves{};
  std::unique_ptr<device::Copies> copies{};  // from its launch on, unless that failed
  std::exception_ptr failure{};

  // Throws the failure of any of its copies.
  [[nodiscard]] bool done() const {
    if (failure) std::rethrow_exception(failure);
    return copies && copies->done();
  }
};

// One transfer's copies. It joins one batch at most, and makes any other copies by itself.
class Merger::Member final : public device::Copies {
 public:
  Member(Merger& merger, const Plan& plan)
      : merger_(merger), plan_(plan), lane_(merger.lanes_[{plan.way, plan.device}]) {}
  ~Member() override {
    try {
      await_batch();
    } catch (const std::exception&) {  // the copies have ended all the same
    }
  }

  void add(std::span<const Move> moves, device::Block block) override {
    const auto is_long = [](const Move& move) { return move.length >= device::long_piece; };
    if (batch_ || !plan_.uniform || (block && !block->pinned) ||
        moves.size() > most_single_copies || std::ranges::any_of(moves, is_long)) {
      return own().add(moves, std::move(block));
    }
    if (!lane_.waiting) {
      lane_.waiting = std::make_shared<Batch>(
          Batch{.plan = {.way = plan_.way, .device = plan_.device, .merged = true}});
    }
    lane_.waiting->moves.insert(lane_.waiting->moves.end(), moves.begin(), moves.end());
    batch_ = lane_.waiting;
    block_ = std::move(block);
    if (merger_.depth_ == 0) merger_.launch(lane_);
  }
  void add(const device::PageMoves& pages) override { own().add(pages); }

  [[nodiscard]] bool done() const override {
    return (!own_ || own_->done()) && (!batch_ || batch_->done());
  }

  void wait() override {
    await_batch();
    if (own_) own_->wait();
  }

 private:
  device::Copies& own() {
    if (!own_) own_ = begin_copies(merger_.copier_, merger_.gpus_, plan_);
    return *own_;
  }

  void await_batch() {
    if (!batch_) return;
    if (batch_ == lane_.waiting) merger_.launch(lane_);
    if (!batch_->done()) batch_->copies->wait();
  }

  Merger& merger_;
  const Plan plan_;
  Lane& lane_;
  device::Block block_;
  std::shared_ptr<Batch> batch_;
  std::unique_ptr<device::Copies> own_;
};

std::unique_ptr<device::Copies> Merger::begin(const Plan& plan) {
  return std::make_unique<Member>(*this, plan);
}

void Merger::launch(Lane& lane) noexcept {
  const std::shared_ptr<Batch> batch = std::move(lane.waiting);
  if (!batch) return;
  lane.latest = {lane.latest[1], batch};
  try {
    batch->copies = begin_copies(copier_, gpus_, batch->plan);
    batch->copies->add(batch->moves, nullptr);
  } catch (const std::exception&) {
    batch->failure = std::current_exception();
    batch->copies.reset();  // waits for those that did start
  }
}

void Merger::stop() noexcept {
  if (--depth_ != 0) return;
  for (auto& [name, lane] : lanes_) launch(lane);
}

// One batch runs, and one follows it without a gap. They end in order.
bool Merger::is_backed_up(device::Way way, int device) const noexcept try {
  const auto lane = lanes_.find({way, device});
  const auto older = lane != lanes_.end() ? lane->second.latest[0].lock() : nullptr;
  return older && !older->done();
} catch (const std::exception&) {
  return false;
}

}  // namespace polyrail::cuda
