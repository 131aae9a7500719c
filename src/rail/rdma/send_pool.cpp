#include "rail/rdma/send_pool.h"

#include <algorithm>

namespace polyrail::rail::rdma {
namespace {

constexpr std::size_t slots_per_slab = 128;
constexpr std::size_t least_slots = 4;

}  // namespace

SendPool::SendPool(memory::RegistrationCache& cache, std::size_t buffer_bytes, std::size_t most)
    : cache_(cache), buffer_bytes_(buffer_bytes), most_(most) {
  add_slab();
}

// A slab that comes out smaller than asked for shows that the limit on locked memory is near.
void SendPool::add_slab() {
  const std::size_t wanted = std::min(slots_per_slab, most_ - slots_.size());
  const Slab& slab =
      slabs_.emplace_back(cache_, buffer_bytes_, wanted, std::min(least_slots, wanted));
  for (std::size_t index = 0; index < slab.size(); ++index) {
    Slot& slot = slots_.emplace_back();
    slot.bytes = slab.buffer(index);
    slot.key = slab.key();
    slot.request.wr_id = slot.id();
    slot.request.sg_list = &slot.entry;
    give(slot);
  }
  roomy_ = slots_.size() - (slots_.size() / 4);
  if (slab.size() < wanted) most_ = slots_.size();
}

bool SendPool::grow() noexcept {
  if (slots_.size() >= most_) return false;
  try {
    add_slab();
    return true;
  } catch (const std::exception&) {
    most_ = slots_.size();
    return false;
  }
}

}  // namespace polyrail::rail::rdma
