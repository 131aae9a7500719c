#include "cuda/copies.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/copier.h"
#include "cuda/enqueue.h"
#include "cuda/locating.h"
#include "memory/walk.h"

namespace polyrail::cuda {
namespace {

// Where there is no kernel to be had, this many calls are not worth a warning.
constexpr std::size_t harmless_single_copies = 64;

// One launch's lists fill at most one block.
constexpr std::size_t layers_per_launch = 4096;
// The GPU works on one part of a long list while the next is copied.
constexpr std::size_t pages_per_launch = 32768;
constexpr std::array<std::uint32_t, 1> first_page{0};
constexpr std::size_t moves_per_launch =
    (device::block_bytes - (2 * sizeof first_page)) / sizeof(Move);

static_assert(sizeof(Move) == 24 && layers_per_launch * pages_per_launch <= INT32_MAX);
static_assert((layers_per_launch * sizeof(Move)) + (2 * pages_per_launch * sizeof first_page) <=
              device::block_bytes);

constexpr unsigned block_threads = 256;

// A thread takes two turns of four vectors, and a team of four reads whole sectors. A piece gets
// more than a block only until the GPU is full.
std::size_t team_for(std::size_t pieces, std::size_t longest) noexcept {
  constexpr std::size_t bytes_per_thread = 128;
  constexpr std::size_t enough_blocks = 8192;
  const std::size_t most = block_threads * std::bit_ceil(enough_blocks / pieces);
  return std::bit_ceil(
      std::clamp<std::size_t>((longest + bytes_per_thread - 1) / bytes_per_thread, 4, most));
}

template <typename Item>
std::span<const Item> at_most(std::span<const Item> list, std::size_t from, std::size_t count) {
  return list.subspan(from, std::min(count, list.size() - from));
}

class StreamCopies final : public device::Copies {
 public:
  StreamCopies(Copier& copier, Gpus& gpus, const Plan& plan)
      : copier_(copier),
        gpus_(gpus),
        queue_(copier.queue_for(plan.way, plan.device)),
        plan_(plan) {}
  ~StreamCopies() override { drain(); }

  void add(std::span<const Move> moves, device::Block block) override {
    if (plan_.merged && (plan_.way != device::Way::across || !gpus_.has_kernel(plan_.device))) {
      return copy_together(moves);
    }
    const auto is_long = [](const Move& move) { return move.length >= device::long_piece; };
    const std::size_t short_ones = moves.size() - std::ranges::count_if(moves, is_long);
    if (!can_launch(short_ones, block)) {
      return plan_.spread ? copy_by_device(moves, block)
                          : copy_each(queue_, as_pages(moves), block);
    }
    std::vector<Move> sorted;
    if (short_ones != moves.size()) {
      sorted.assign(moves.begin(), moves.end());
      moves = std::ranges::partition(sorted, is_long);
      copy_each(queue_, as_pages(std::span(sorted).first(sorted.size() - short_ones)), block);
    }
    for (std::size_t at = 0; at < moves.size(); at += moves_per_launch) {
      launch(as_pages(at_most(moves, at, moves_per_launch)), block);
    }
  }

  void add(const device::PageMoves& pages) override {
    if (!can_launch(pages.layers.size() * pages.to_pages.size(), nullptr)) {
      return copy_each(queue_, pages, nullptr);
    }
    device::PageMoves some = pages;
    for (std::size_t layer = 0; layer < pages.layers.size(); layer += layers_per_launch) {
      some.layers = at_most(pages.layers, layer, layers_per_launch);
      for (std::size_t page = 0; page < pages.to_pages.size(); page += pages_per_launch) {
        some.to_pages = at_most(pages.to_pages, page, pages_per_launch);
        some.from_pages = at_most(pages.from_pages, page, pages_per_launch);
        launch(some, nullptr);
      }
    }
  }

  [[nodiscard]] bool done() const override {
    if (progress_.failed_call != nullptr)
      throw failure_of(progress_.failed_call, progress_.failure);
    return progress_.unfinished == 0;
  }

  void wait() override {
    drain();
    std::ignore = done();
  }

 private:
  static device::PageMoves as_pages(std::span<const Move> moves) noexcept {
    return {.layers = moves, .to_pages = first_page, .from_pages = first_page};
  }

  void drain() noexcept {
    for (Queue* const other : other_queues_) {
      while (other->has_step_of(progress_)) other->await_oldest();
    }
    while (progress_.unfinished != 0) queue_.await_oldest();
  }

  bool can_launch(std::size_t pieces, const device::Block& block) {
    constexpr std::string_view each = "scattered pieces fall back to one copy each";
    // Whoever took a block that is not pinned has logged that already.
    if (pieces <= most_single_copies || (block && !block->pinned)) return false;
    if (!plan_.uniform) {
      if (pieces <= harmless_single_copies) return false;
      gpus_.fall_back(each, "not all of them lie in the primary context of one GPU");
      return false;
    }
    try {
      kernel_ = gpus_.kernel(plan_.device);
      table_ = queue_.table();
      return true;
    } catch (const Error& error) {
      if (!plan_.merged) gpus_.fall_back(each, error.what());
      return false;
    }
  }

  // VMM and pool memory are closed to the streams of other GPUs.
  void copy_by_device(std::span<const Move> moves, const device::Block& block) {
    for (const Move& move : moves) {
      const auto [type, ordinal] =
          attributes_of(memory::address_of(plan_.way == device::Way::in ? move.to : move.from),
                        abi::Attribute::memory_type, abi::Attribute::device_ordinal);
      Queue& queue = type == abi::device_memory
                         ? copier_.queue_for(plan_.way, static_cast<int>(ordinal))
                         : queue_;
      if (std::ranges::count(other_queues_, &queue) == 0) other_queues_.push_back(&queue);
      copy_each(queue, as_pages({&move, 1}), block);
    }
  }

  // Merging never loads the kernel, since that waits for all of the GPU's work. And small messages
  // never use it, or two processes on one GPU would have to take turns.
  void copy_together(std::span<const Move> moves) {
    if (moves.size() <= most_single_copies || calls().copy_batch.function == nullptr) {
      return copy_each(queue_, as_pages(moves), nullptr);
    }
    queue_.submit(progress_, {}, [&](abi::Stream stream) { enqueue_batch(moves, stream); });
  }

  void copy_each(Queue& queue, const device::PageMoves& pages, const device::Block& block) {
    const bool to_device = plan_.way == device::Way::in && plan_.uniform;
    const auto enqueue = to_device && (!block || block->pinned) ? enqueue_upload : enqueue_copy;
    queue.submit(progress_, {block}, [&](abi::Stream stream) {
      for (const Move& move : pages.layers) {
        for (std::size_t i = 0; i < pages.to_pages.size(); ++i) {
          enqueue({move.to + (pages.to_pages[i] * pages.to_stride),
                   move.from + (pages.from_pages[i] * pages.from_stride), move.length},
                  stream);
        }
      }
    });
  }

  void launch(device::PageMoves pages, const device::Block& block) {
    auto page_count = static_cast<std::uint32_t>(pages.to_pages.size());
    auto piece_count = static_cast<std::uint32_t>(pages.layers.size() * page_count);
    const std::size_t team =
        team_for(piece_count, std::ranges::max(pages.layers, {}, &Move::length).length);
    auto team_shift = static_cast<std::uint32_t>(std::countr_zero(team));
    const auto blocks =
        static_cast<unsigned>((piece_count * team + block_threads - 1) / block_threads);

    // Reading from the host saves the lists' upload, but is slow if each item is read many times.
    const device::Block lists = copier_.take_list_block(plan_.device);
    const bool in_place = lists->pinned && pages.layers.size() == 1 && team < block_threads;
    const abi::Pointer start = in_place ? memory::address_of(lists->bytes) : table_;
    std::size_t used = 0;
    const auto put = [&](ConstBytes list) {
      std::memcpy(lists->bytes + used, list.data(), list.size());
      return start + std::exchange(used, used + list.size());
    };
    abi::Pointer moves = put(std::as_bytes(pages.layers));
    abi::Pointer to_pages = put(std::as_bytes(pages.to_pages));
    abi::Pointer from_pages = put(std::as_bytes(pages.from_pages));
    std::array<void*, 8> parameters{&moves,           &to_pages,          &from_pages,
                                    &pages.to_stride, &pages.from_stride, &page_count,
                                    &piece_count,     &team_shift};
    queue_.submit(progress_, {block, lists}, [&](abi::Stream stream) {
      if (!in_place) enqueue_copy({memory::pointer_to(table_), lists->bytes, used}, stream);
      must(calls().launch, kernel_, blocks, 1, 1, block_threads, 1, 1, 0, stream, parameters.data(),
           nullptr);
    });
  }

  Copier& copier_;
  Gpus& gpus_;
  Queue& queue_;
  std::vector<Queue*> other_queues_;
  const Plan plan_;
  abi::Function kernel_ = nullptr;
  abi::Pointer table_ = 0;
  Progress progress_;
};

}  // namespace

std::unique_ptr<device::Copies> begin_copies(Copier& copier, Gpus& gpus, const Plan& plan) {
  return std::make_unique<StreamCopies>(copier, gpus, plan);
}

}  // namespace polyrail::cuda
