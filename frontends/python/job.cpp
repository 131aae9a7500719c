#include "job.h"

#include <array>

namespace polyrail::python {
namespace {

// Keeps the memory of recent jobs, since malloc() would be a tenth of a small message's cost. The
// interpreter's lock guards it.
template <typename Block>
class Recycler {
 public:
  using value_type = Block;

  Recycler() = default;
  template <typename Other>
  explicit Recycler(const Recycler<Other>& /*other*/) noexcept {}

  Block* allocate(std::size_t count) {
    return count == 1 && kept != 0 ? blocks[--kept] : std::allocator<Block>().allocate(count);
  }

  void deallocate(Block* block, std::size_t count) noexcept {
    if (count == 1 && kept < blocks.size()) {
      blocks[kept++] = block;
    } else {
      std::allocator<Block>().deallocate(block, count);
    }
  }

  friend bool operator==(Recycler /*one*/, Recycler /*other*/) noexcept { return true; }

 private:
  static inline std::array<Block*, 256> blocks{};
  static inline std::size_t kept = 0;
};

}  // namespace

std::shared_ptr<Job> make_job(Operation operation) {
  return std::allocate_shared<Job>(Recycler<Job>(), operation);
}

}  // namespace polyrail::python
