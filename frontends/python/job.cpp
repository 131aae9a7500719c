// Keeps the memory of recent jobs, since malloc() would be a tenth of a small message's cost. The
// interpreter's lock guards it.
#include "job.h"

#include <array>

namespace polyrail::python {
namespace {

std::array<void*, 256> spare_blocks{};
std::size_t spare_count = 0;

}  // namespace

void* Job::operator new(std::size_t bytes) {
  return spare_count != 0 ? spare_blocks[--spare_count] : ::operator new(bytes);
}

void Job::operator delete(void* block) noexcept {
  if (spare_count < spare_blocks.size()) {
    spare_blocks[spare_count++] = block;
  } else {
    ::operator delete(block);
  }
}

SharedPtr<Job> make_job(Operation operation) { return SharedPtr(new Job(operation)); }

}  // namespace polyrail::python
