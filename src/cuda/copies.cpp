// One transfer's copies: a call for each of a few pieces, or one launch for many.
#include <algorithm>
#include <bit>

#include "cuda/copier.h"
#include "cuda/locating.h"
#include "memory/walk.h"

namespace polyrail::cuda {
namespace {

// A launch needs its lists copied first, which makes two calls.
constexpr std::size_t most_single_copies = 4;
// Where there is no kernel to be had, this many calls are not worth a warning.
constexpr std::size_t harmless_single_copies = 64;
// A piece of this length gains nothing from the kernel.
constexpr std::size_t long_piece = std::size_t{4} << 20U;

// One launch's lists fill at most one block.
constexpr std::size_t layers_per_launch = 4096;
constexpr std::size_t pages_per_launch =
    (device::block_bytes - (layers_per_launch * sizeof(Move))) / (2 * sizeof(std::uint32_t));
constexpr std::array<std::uint32_t, 1> first_page{0};
constexpr std::size_t moves_per_launch =
    (device::block_bytes - (2 * sizeof first_page)) / sizeof(Move);

static_assert(sizeof(Move) == 24 && layers_per_launch * pages_per_launch <= INT32_MAX);

struct Grid {
  unsigned columns = 0;
  unsigned rows = 0;
  unsigned threads = 0;
};

// A thread takes four vectors at a time. Long pieces are shared out only until the GPU is full.
Grid grid_for(const device::PageMoves& pages) noexcept {
  constexpr std::size_t bytes_per_thread = 64;
  constexpr std::size_t most_threads = 256;
  constexpr std::size_t enough_blocks = 8192;
  const std::size_t pieces = pages.layers.size() * pages.to_pages.size();
  const std::size_t longest = std::ranges::max(pages.layers, {}, &Move::length).length;
  const std::size_t threads =
      std::bit_ceil(std::clamp<std::size_t>(longest / bytes_per_thread, 32, most_threads));
  const std::size_t rows = std::min(longest / (threads * bytes_per_thread), enough_blocks / pieces);
  return {.columns = static_cast<unsigned>(pieces),
          .rows = static_cast<unsigned>(std::max<std::size_t>(rows, 1)),
          .threads = static_cast<unsigned>(threads)};
}

template <typename Item>
std::span<const Item> at_most(std::span<const Item> list, std::size_t from, std::size_t count) {
  return list.subspan(from, std::min(count, list.size() - from));
}

class StreamCopies final : public device::Copies {
 public:
  StreamCopies(Copier& copier, Gpus& gpus, device::Way way, const device::Placement& ours,
               bool near)
      : copier_(copier),
        gpus_(gpus),
        queue_(copier.queue_for(way, ours.device)),
        way_(way),
        device_(ours.device),
        uniform_(ours.uniform && near),
        spread_(ours.spread) {}
  ~StreamCopies() override { drain(); }

  void add(std::span<const Move> moves, device::Block block) override {
    const auto is_long = [](const Move& move) { return move.length >= long_piece; };
    const std::size_t short_ones = moves.size() - std::ranges::count_if(moves, is_long);
    if (!can_launch(short_ones, block)) {
      return spread_ ? copy_by_device(moves, block) : copy_each(queue_, as_pages(moves), block);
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
    if (!uniform_) {
      if (pieces <= harmless_single_copies) return false;
      gpus_.fall_back(each, "not all of them lie in the primary context of one GPU");
      return false;
    }
    try {
      kernel_ = gpus_.kernel(device_);
      table_ = queue_.table();
      return true;
    } catch (const Error& error) {
      gpus_.fall_back(each, error.what());
      return false;
    }
  }

  // VMM and pool memory are closed to the streams of other GPUs.
  void copy_by_device(std::span<const Move> moves, const device::Block& block) {
    for (const Move& move : moves) {
      const auto [type, ordinal] =
          attributes_of(memory::address_of(way_ == device::Way::in ? move.to : move.from),
                        abi::Attribute::memory_type, abi::Attribute::device_ordinal);
      Queue& queue =
          type == abi::device_memory ? copier_.queue_for(way_, static_cast<int>(ordinal)) : queue_;
      if (std::ranges::count(other_queues_, &queue) == 0) other_queues_.push_back(&queue);
      copy_each(queue, as_pages({&move, 1}), block);
    }
  }

  void copy_each(Queue& queue, const device::PageMoves& pages, const device::Block& block) {
    queue.submit(progress_, {block}, [&](abi::Stream stream) {
      for (const Move& move : pages.layers) {
        for (std::size_t i = 0; i < pages.to_pages.size(); ++i) {
          must(calls().copy, memory::address_of(move.to) + (pages.to_pages[i] * pages.to_stride),
               memory::address_of(move.from) + (pages.from_pages[i] * pages.from_stride),
               move.length, stream);
        }
      }
    });
  }

  void launch(device::PageMoves pages, const device::Block& block) {
    const device::Block lists = copier_.take_list_block(device_);
    std::size_t used = 0;
    const auto put = [&](ConstBytes list) {
      std::ranges::copy(list, lists->bytes + used);
      return table_ + std::exchange(used, used + list.size());
    };
    abi::Pointer moves = put(std::as_bytes(pages.layers));
    abi::Pointer to_pages = put(std::as_bytes(pages.to_pages));
    abi::Pointer from_pages = put(std::as_bytes(pages.from_pages));
    auto page_count = static_cast<std::uint32_t>(pages.to_pages.size());
    std::array<void*, 6> parameters{&moves,           &to_pages,          &from_pages,
                                    &pages.to_stride, &pages.from_stride, &page_count};
    const Grid grid = grid_for(pages);
    queue_.submit(progress_, {block, lists}, [&](abi::Stream stream) {
      must(calls().copy, table_, memory::address_of(lists->bytes), used, stream);
      must(calls().launch, kernel_, grid.columns, grid.rows, 1, grid.threads, 1, 1, 0, stream,
           parameters.data(), nullptr);
    });
  }

  Copier& copier_;
  Gpus& gpus_;
  Queue& queue_;
  std::vector<Queue*> other_queues_;
  const device::Way way_;
  const int device_;
  const bool uniform_;
  const bool spread_;
  abi::Function kernel_ = nullptr;
  abi::Pointer table_ = 0;
  Progress progress_;
};

}  // namespace

std::unique_ptr<device::Copies> Copier::begin(device::Way way, const device::Placement& ours,
                                              bool near) {
  return std::make_unique<StreamCopies>(*this, gpus_, way, ours, near);
}

}  // namespace polyrail::cuda
