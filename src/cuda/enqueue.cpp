#include "cuda/enqueue.h"

#include <vector>

#include "memory/walk.h"

namespace polyrail::cuda {
namespace {

using memory::address_of;

// The driver gives a shorter upload to the GPU's compute engine, which runs one process at a time.
// There it takes 140 us after another process has used the GPU, and 2 ms while one does.
constexpr std::size_t least_for_copy_engine = std::size_t{32} << 10U;

// A copy of two rows goes to a copy engine whatever its length.
void enqueue_rows(const Move& move, abi::Stream stream) {
  const std::size_t width = move.length / 2;
  const abi::RowCopy rows{.from = {.address = address_of(move.from), .pitch = width},
                          .to = {.address = address_of(move.to), .pitch = width},
                          .width = width,
                          .height = 2};
  must(calls().copy_rows, &rows, stream);
}

}  // namespace

void enqueue_copy(const Move& move, abi::Stream stream) {
  must(calls().copy, address_of(move.to), address_of(move.from), move.length, stream);
}

void enqueue_upload(const Move& move, abi::Stream stream) {
  if (move.length < 2 || move.length >= least_for_copy_engine) return enqueue_copy(move, stream);
  enqueue_rows(move, stream);
  const std::size_t last_two = move.length - 2;
  if (move.length % 2 != 0) enqueue_rows({move.to + last_two, move.from + last_two, 2}, stream);
}

void enqueue_batch(std::span<const Move> moves, abi::Stream stream) {
  std::vector<abi::Pointer> to(moves.size());
  std::vector<abi::Pointer> from(moves.size());
  std::vector<std::size_t> lengths(moves.size());
  for (std::size_t i = 0; i < moves.size(); ++i) {
    to[i] = address_of(moves[i].to);
    from[i] = address_of(moves[i].from);
    lengths[i] = moves[i].length;
  }
  abi::CopyAttributes attributes;
  std::size_t first = 0;
  must(calls().copy_batch, to.data(), from.data(), lengths.data(), moves.size(), &attributes,
       &first, 1, stream);
}

}  // namespace polyrail::cuda
