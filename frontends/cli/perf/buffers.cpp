// Sizes, allocates and first touches the buffers.
#include "perf/buffers.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>

#include "fail.h"
#include "text.h"

namespace polyrail::cli {
namespace {

std::size_t slots(const Plan& plan, std::size_t size) {
  if (plan.test == Test::latency) return 2;
  return plan.verify ? plan.window_for(size) : 1;
}

std::uint64_t available_memory() {
  std::ifstream meminfo{"/proc/meminfo"};
  std::uint64_t kibibytes = 0;
  for (std::string word; meminfo >> word;) {
    if (word == "MemAvailable:" && meminfo >> kibibytes) return kibibytes * 1024;
  }
  return UINT64_MAX;
}

}  // namespace

Buffers::Buffers(const Context& context, const Plan& plan) {
  std::size_t bytes = 1;
  for (const auto size : plan.sizes) {
    bytes = std::max(bytes, offset(slots(plan, size), size * plan.pages));
  }
  if (plan.memory == Source::cuda) {
    allocate_on_gpu(plan, bytes);
    return;
  }
  // Both kinds promise more than there is, and writing to that would summon the OOM killer.
  const bool fits = bytes <= available_memory();
  if (fits && plan.memory == Source::shared) {
    shared_ = context.allocate(bytes);
    block_ = shared_.bytes();
  } else if (fits) {
    private_.reset(static_cast<std::byte*>(std::malloc(bytes)));  // NOLINT(*-no-malloc): --memory
    if (private_) block_ = {private_.get(), bytes};
  }
  if (block_.empty()) fail("not enough memory for {} of buffers; lower --size", format_size(bytes));
  std::memset(block_.data(), 0x5a, bytes);
}

void Buffers::allocate_on_gpu(const Plan& plan, std::size_t bytes) {
  gpu_ = std::make_unique<Gpu>();
  block_ = gpu_->allocate(bytes);
  if (block_.empty()) {
    fail("not enough GPU memory for {} of buffers; lower --size", format_size(bytes));
  }
  if (!plan.verify) return;
  const std::size_t largest = std::ranges::max(plan.sizes) * plan.pages;
  if (largest > available_memory()) {
    fail("not enough memory to verify {} at a time; lower --size", format_size(largest));
  }
  mirror_.resize(largest);
}

ConstBytes Buffers::fetch(ConstBytes slot) const {
  const Bytes on_host = Bytes{mirror_}.first(slot.size());
  gpu_->copy(on_host, slot);
  return on_host;
}

Bytes Buffers::slot(std::size_t index, std::size_t size) const {
  return block_.subspan(offset(index, size), size);
}

std::size_t Buffers::offset(std::size_t index, std::size_t size) {
  // Slots are whole cache lines, so that every one is aligned like the first.
  return index * ((size + 63) / 64 * 64);
}

}  // namespace polyrail::cli
