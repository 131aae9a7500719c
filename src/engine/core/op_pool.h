// Where ops live. They never move, and an id finds its op only while that op is in use.
#pragma once

#include <array>
#include <cassert>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/spares.h"
#include "engine/core/op.h"

namespace polyrail::engine {

class OpPool {
 public:
  // Whether acquire() can do without an allocation.
  [[nodiscard]] bool has_spare() const noexcept { return free_ != nullptr; }
  void reserve() {
    if (free_ == nullptr) [[unlikely]]
      grow();
  }

  // Fields above Op::parts keep whatever their last user left in them.
  Op& acquire() {
    reserve();
    return acquire_spare();
  }
  Op& acquire_spare() noexcept {
    assert(has_spare());
    Op& op = *free_;
    free_ = op.by_key.next;
    return op;
  }

  // The op must be in no list.
  void release(Op& op) noexcept {
    if (op.has_extras) [[unlikely]]
      strip(op);
    release_plain(op);
  }

  // For one that has no extras.
  void release_plain(Op& op) noexcept {
    assert(!op.has_extras && !op.Hook<Owned>::listed() && !op.Hook<InOrder>::listed());
    op.state = State::free;
    op.generation += 2;  // odd, so never 0
    op.by_key.next = free_;
    free_ = &op;
  }

  // An RmaOp is made before its op.
  std::unique_ptr<RmaOp> make_rma() { return rmas_.take(); }

  // Gives an RmaOp as its last short request has left it, which is quicker than making a new one.
  std::unique_ptr<RmaOp> reuse_rma() {
    if (reusable_count_ == 0) [[unlikely]]
      return make_rma();
    return std::move(reusable_[--reusable_count_]);
  }

  Transfer& need_transfer(Op& op) {
    if (!op.transfer) op.transfer = transfers_.take();
    op.transfer->op = &op;
    op.has_extras = true;
    return *op.transfer;
  }

  // Leaves the op with no extras.
  [[gnu::noinline]] void strip(Op& op) noexcept {
    op.has_extras = false;
    if (op.rma && std::exchange(op.rma->is_reusable, false) && reusable_count_ < reusable_.size()) {
      reusable_[reusable_count_++] = std::move(op.rma);  // which was its only extra
      return;
    }
    op.gpu.reset();
    op.parts = std::vector<Bytes>();
    op.stored.reset();
    transfers_.recycle(op.transfer);
    rmas_.recycle(op.rma);
    op.parent = nullptr;
    op.unpack = nullptr;
    op.min_free = 0;
    op.children = 0;
    op.marked = Mark::none;
  }

  [[nodiscard]] Op* find(std::uint64_t id) const noexcept {
    const auto index = static_cast<std::uint32_t>(id);
    if (index / block_ops >= blocks_.size()) return nullptr;
    Op& op = (*blocks_[index / block_ops])[index % block_ops];
    return op.id() == id && op.state != State::free ? &op : nullptr;
  }

  [[nodiscard]] std::size_t capacity() const noexcept { return blocks_.size() * block_ops; }

  template <typename Visit>
  void for_each_live(Visit visit) {
    for (std::size_t block = 0; block < blocks_.size(); ++block) {
      for (Op& op : *blocks_[block]) {
        if (op.state != State::free) visit(op);
      }
    }
  }

 private:
  static constexpr std::size_t block_ops = 256;
  using Block = std::array<Op, block_ops>;

  [[gnu::noinline]] void grow() {
    Block& block = *blocks_.emplace_back(std::make_unique<Block>());
    for (std::size_t i = block_ops; i-- > 0;) {
      block[i].index = static_cast<std::uint32_t>(((blocks_.size() - 1) * block_ops) + i);
      block[i].by_key.next = free_;
      free_ = &block[i];
    }
  }

  std::vector<std::unique_ptr<Block>> blocks_;
  Op* free_ = nullptr;
  Spares<RmaOp> rmas_;
  std::array<std::unique_ptr<RmaOp>, 128> reusable_;
  std::size_t reusable_count_ = 0;
  Spares<Transfer> transfers_;
};

}  // namespace polyrail::engine
