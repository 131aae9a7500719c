#include "cuda/merger.h"

#include <algorithm>
#include <exception>

namespace polyrail::cuda {

struct Merger::Batch {
  std::vector<Move> moves;
  std::unique_ptr<device::Copies> copies;
  std::exception_ptr failure;
  bool launched = false;
};

// One transfer's copies. It joins one batch at most, and makes any other copies by itself.
class Merger::Member final : public device::Copies {
 public:
  Member(Merger& merger, int device) noexcept : merger_(merger), device_(device) {}
  ~Member() override {
    try {
      await_batch();
    } catch (const std::exception&) {  // the copies have ended all the same
    }
  }

  void add(std::span<const Move> moves, device::Block block) override {
    const auto is_long = [](const Move& move) { return move.length >= device::long_piece; };
    if (!merger_.open_ || batch_ || block || moves.size() > device::most_single_copies ||
        std::ranges::any_of(moves, is_long)) {
      return own().add(moves, std::move(block));
    }
    std::shared_ptr<Batch>& batch = merger_.waiting_[device_];
    if (!batch) batch = std::make_shared<Batch>();
    batch->moves.insert(batch->moves.end(), moves.begin(), moves.end());
    batch_ = batch;
  }
  void add(const device::PageMoves& pages) override { own().add(pages); }

  [[nodiscard]] bool done() const override {
    if (own_ && !own_->done()) return false;
    if (batch_ && batch_->failure) std::rethrow_exception(batch_->failure);
    return !batch_ || (batch_->launched && batch_->copies->done());
  }

  void wait() override {
    await_batch();
    if (own_) own_->wait();
  }

 private:
  device::Copies& own() {
    if (!own_) own_ = begin_copies(merger_.copier_, merger_.gpus_, {device::Way::across, device_});
    return *own_;
  }

  void await_batch() {
    if (!batch_) return;
    if (!batch_->launched) merger_.launch(device_);
    if (batch_->failure) std::rethrow_exception(batch_->failure);
    batch_->copies->wait();
  }

  Merger& merger_;
  const int device_;
  std::shared_ptr<Batch> batch_;
  std::unique_ptr<device::Copies> own_;
};

std::unique_ptr<device::Copies> Merger::begin(int device) {
  return std::make_unique<Member>(*this, device);
}

void Merger::launch(int device) noexcept {
  const std::shared_ptr<Batch> batch = std::move(waiting_.find(device)->second);
  if (!batch) return;
  batch->launched = true;
  try {
    batch->copies = begin_copies(copier_, gpus_,
                                 {.way = device::Way::across, .device = device, .merged = true});
    batch->copies->add(batch->moves, nullptr);
  } catch (const std::exception&) {
    batch->failure = std::current_exception();
    batch->copies.reset();  // waits for those that did start
  }
}

void Merger::close() noexcept {
  open_ = false;
  for (const auto& [device, batch] : waiting_) launch(device);
}

}  // namespace polyrail::cuda
