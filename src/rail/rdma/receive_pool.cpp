#include "rail/rdma/receive_pool.h"

#include <algorithm>

#include "memory/walk.h"

namespace polyrail::rail::rdma {
namespace {

constexpr std::size_t least_receives = 8;
constexpr std::size_t receives_per_post = 16;

}  // namespace

ReceivePool::ReceivePool(memory::RegistrationCache& cache, const CompletionChannel& channel,
                         std::size_t buffer_bytes, std::size_t most)
    : slab_(cache, buffer_bytes, most, std::min(least_receives, most)),
      queue_(channel, size()),
      buffers_(size()) {
  for (std::size_t index = 0; index < size(); ++index) {
    Buffer& buffer = buffers_[index];
    buffer.bytes = slab_.buffer(index);
    buffer.entry = {.addr = memory::address_of(buffer.bytes),
                    .length = static_cast<std::uint32_t>(buffer_bytes),
                    .lkey = slab_.key()};
    buffer.request = {.wr_id = reinterpret_cast<std::uintptr_t>(&buffer),
                      .next = spent_,
                      .sg_list = &buffer.entry,
                      .num_sge = 1};
    spent_ = &buffer.request;
  }
}

void ReceivePool::start(ibv_srq* shared, ibv_qp* own_queue) noexcept {
  shared_ = shared;
  own_queue_ = own_queue;
  post();
}

void ReceivePool::post() noexcept {
  ibv_recv_wr* const chain = std::exchange(spent_, nullptr);
  ibv_recv_wr* refused = nullptr;
  failed_ |= (shared_ != nullptr ? ibv_post_srq_recv(shared_, chain, &refused)
                                 : ibv_post_recv(own_queue_, chain, &refused)) != 0;
  until_posting_ = std::clamp<std::size_t>(size() / 8, 1, receives_per_post);
  posted_in_lap_ += until_posting_;
  if (posted_in_lap_ > size()) {
    posted_in_lap_ = 0;
    ++laps_;
  }
}

}  // namespace polyrail::rail::rdma
