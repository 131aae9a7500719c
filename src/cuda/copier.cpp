#include "cuda/copier.h"

#include <algorithm>

#include "cuda/locating.h"

namespace polyrail::cuda {
namespace {

device::Block pageable_block(std::size_t bytes) {
  struct Pageable : device::Staging {
    std::unique_ptr<std::byte[]> memory;
  };
  auto block = std::make_shared<Pageable>();
  block->memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
  block->bytes = block->memory.get();
  return block;
}

Plan plan_for(device::Way way, const device::Placement& ours, bool near) noexcept {
  return {
      .way = way, .device = ours.device, .uniform = ours.uniform && near, .spread = ours.spread};
}

}  // namespace

void Copier::verify(const device::Allocation& allocation, std::uint64_t from, std::uint64_t to) {
  const auto& pieces = allocation.pieces;
  auto piece = std::ranges::upper_bound(pieces, from, {}, &device::Allocation::Piece::base);
  if (piece != pieces.begin()) --piece;
  for (; piece != pieces.end() && piece->base < to; ++piece) {
    const auto [type, id] =
        attributes_of(piece->base, abi::Attribute::memory_type, abi::Attribute::buffer_id);
    if (type != abi::device_memory || id != piece->id) {
      throw_bad_address(piece->base, "was freed while it was posted or exposed");
    }
  }
}

// The pool grows only if our own copies have no block to give back yet. The queues for Way::in come
// first in the map, and theirs are the blocks that nothing else holds.
device::Block Copier::await_pinned_block(int device, std::optional<Error>& refusal) {
  poll();
  for (;;) {
    try {
      if (device::Block block = gpus_.pinned_block(device)) return block;
    } catch (const Error& error) {
      refusal = error;
    }
    const auto holder =
        std::ranges::find_if(queues_, [](auto& each) { return each.second.holds_block(); });
    if (holder == queues_.end()) return nullptr;
    holder->second.await_oldest();
  }
}

device::Block Copier::take_block(int device, std::size_t bytes) {
  if (bytes > device::block_bytes) return pageable_block(bytes);
  std::optional<Error> refusal;
  if (device::Block block = await_pinned_block(device, refusal)) return block;
  if (refusal) {
    gpus_.fall_back("staging falls back to pageable memory", refusal->what());
  } else {
    gpus_.tell_once("staging goes on in pageable memory", "all of POLYRAIL_CUDA_STAGING is in use");
  }
  return pageable_block(bytes);
}

device::Block Copier::take_slice(int device, std::size_t bytes) {
  struct Slice : device::Staging {
    device::Block whole;
  };
  constexpr std::size_t alignment = 64;
  auto slice = std::make_shared<Slice>();
  slice->whole = sliced_.lock();
  if (!slice->whole || sliced_bytes_ + bytes > device::block_bytes) {
    slice->whole.reset();
    slice->whole = take_block(device, bytes);
    if (!slice->whole->pinned) return slice->whole;  // it has room for no more
    sliced_ = slice->whole;
    sliced_bytes_ = 0;
  }
  slice->bytes = slice->whole->bytes + sliced_bytes_;
  slice->pinned = true;
  sliced_bytes_ += (bytes + alignment - 1) / alignment * alignment;
  return slice;
}

device::Block Copier::spare_block(int device) {
  try {
    return gpus_.pinned_block(device);
  } catch (const Error&) {
    return nullptr;  // take_block() will tell of it, should it matter
  }
}

device::Block Copier::take_list_block(int device) {
  std::optional<Error> refusal;
  device::Block block = await_pinned_block(device, refusal);
  return block ? block : pageable_block(device::block_bytes);
}

std::unique_ptr<device::Copies> Copier::begin(device::Way way, const device::Placement& ours,
                                              bool near) {
  return begin_copies(*this, gpus_, plan_for(way, ours, near));
}

std::unique_ptr<device::Copies> Copier::begin_merged(device::Way way, const device::Placement& ours,
                                                     bool near) {
  return merger_.begin(plan_for(way, ours, near));
}

Queue& Copier::queue_for(device::Way way, int device) {
  const auto found = queues_.find({way, device});
  if (found != queues_.end()) return found->second;
  return queues_.try_emplace({way, device}, gpus_.context(device)).first->second;
}

bool Copier::poll() noexcept {
  bool ended = false;
  for (auto& [name, queue] : queues_) ended |= queue.poll();
  return ended;
}

bool Copier::busy() const noexcept {
  return merger_.has_waiting() ||
         std::ranges::any_of(queues_, [](const auto& each) { return each.second.busy(); });
}

}  // namespace polyrail::cuda
