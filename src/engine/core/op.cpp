#include "engine/core/op.h"

#include <algorithm>

#include "base/bytes.h"

namespace polyrail::engine {

void Op::take_rma(std::unique_ptr<RmaOp> given) noexcept {
  rma = std::move(given);
  rma->op = this;
  has_extras = true;
}

void Op::take_gpu(std::unique_ptr<GpuSide> given) noexcept {
  if (!given) return;
  gpu = std::move(given);
  gpu->op = this;
  has_extras = true;
}

[[gnu::noinline]] void Op::keep_on_heap(ConstBytes payload) {
  adopt(std::make_unique_for_overwrite<std::byte[]>(payload.size()), payload.size());
  std::memcpy(base, payload.data(), payload.size());
}

void Op::adopt(std::unique_ptr<std::byte[]> storage, std::size_t length) noexcept {
  has_extras = true;
  stored = std::move(storage);
  base = stored.get();
  capacity = length;
}

void Op::hold_for(Channel& from, std::uint64_t send, std::unique_ptr<std::byte[]> storage,
                  std::size_t length) noexcept {
  channel = &from;
  remote_id = send;
  result.bytes = result.message_bytes = length;
  adopt(std::move(storage), length);
}

void Op::set_parts(std::span<const Bytes> list) {
  has_extras = true;
  std::ranges::copy_if(list, std::back_inserter(parts), [](Bytes part) { return !part.empty(); });
  capacity = total_bytes(parts);
  base = parts.empty() ? nullptr : parts.front().data();
  if (parts.size() == 1) parts.clear();
}

void Op::slice(std::size_t offset, std::size_t length, std::vector<Bytes>& out) const {
  out.clear();
  if (rma) {
    memory::for_each_run(rma->here, rma->space, offset, length,
                         [&](Bytes run) { out.push_back(run); });
    return;
  }
  if (parts.empty()) {
    out.emplace_back(base + offset, length);
    return;
  }
  for (auto part = parts.begin(); length != 0; ++part) {
    const std::size_t skipped = std::min(offset, part->size());
    const std::size_t taken = std::min(length, part->size() - skipped);
    if (taken != 0) out.push_back(part->subspan(skipped, taken));
    offset -= skipped;
    length -= taken;
  }
}

}  // namespace polyrail::engine
