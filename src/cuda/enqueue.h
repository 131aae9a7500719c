// The driver's calls for copying. The stream's context must be current, and each throws Error.
#pragma once

#include <span>

#include "base/scattered.h"
#include "cuda/calls.h"

namespace polyrail::cuda {

void enqueue_copy(const Move& move, abi::Stream stream);
// Copies from pinned memory to the stream's GPU.
void enqueue_upload(const Move& move, abi::Stream stream);
// Copies in any order. It needs calls().copy_batch.
void enqueue_batch(std::span<const Move> moves, abi::Stream stream);

}  // namespace polyrail::cuda
