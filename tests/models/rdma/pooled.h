// Containers for the data path that stay off the heap, so that a test which counts allocations
// counts only those of the code above the model. They need the model's mutex.
#pragma once

#include <cstddef>
#include <deque>
#include <vector>

namespace polyrail::test::rdma::model {

void* take_from_pool(std::size_t bytes);
void give_to_pool(void* block, std::size_t bytes);

template <typename Value>
struct PoolAllocator {
  using value_type = Value;

  PoolAllocator() = default;
  template <typename Other>
  PoolAllocator(const PoolAllocator<Other>& /*other*/) {}  // NOLINT(google-explicit-constructor)

  // NOLINTBEGIN(bugprone-sizeof-expression): a deque keeps pointers
  Value* allocate(std::size_t count) {
    return static_cast<Value*>(take_from_pool(count * sizeof(Value)));
  }
  void deallocate(Value* block, std::size_t count) { give_to_pool(block, count * sizeof(Value)); }
  // NOLINTEND(bugprone-sizeof-expression)

  friend bool operator==(const PoolAllocator&, const PoolAllocator&) = default;
};

template <typename Value>
using List = std::vector<Value, PoolAllocator<Value>>;
template <typename Value>
using Fifo = std::deque<Value, PoolAllocator<Value>>;

}  // namespace polyrail::test::rdma::model
