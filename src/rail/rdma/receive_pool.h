// The buffers in which packets arrive, and their completions. They are posted again in batches.
#pragma once

#include <array>
#include <vector>

#include "rail/rdma/completions.h"
#include "rail/rdma/slab.h"

namespace polyrail::rail::rdma {

class ReceivePool : Immovable {
 public:
  // Makes up to `most` buffers. Throws Error.
  ReceivePool(memory::RegistrationCache& cache, const CompletionChannel& channel,
              std::size_t buffer_bytes, std::size_t most);

  [[nodiscard]] std::size_t size() const noexcept { return slab_.size(); }
  [[nodiscard]] CompletionQueue& queue() noexcept { return queue_; }
  // Posts them all. One of the two is null, and the other is destroyed before the pool is.
  void start(ibv_srq* shared, ibv_qp* own_queue) noexcept;

  // Gives the next completion, or null. Pass it before asking for another.
  [[gnu::always_inline]] const ibv_wc* next() noexcept {
    if (next_ == end_ && !refill()) return nullptr;
    if (next_ == nullptr) __builtin_unreachable();  // spares the caller a second test
    return next_;
  }
  // Gives the packet of a completion that has not failed.
  [[nodiscard]] static ConstBytes packet_of(const ibv_wc& arrival) noexcept {
    return {buffer_of(arrival).bytes, arrival.byte_len};
  }
  [[gnu::always_inline]] void pass() noexcept {
    Buffer& buffer = buffer_of(*next_++);
    buffer.request.next = spent_;
    spent_ = &buffer.request;
    if (--until_posting_ == 0) post();
  }
  // Whether the last look at the queue took all that it had, and those have been passed.
  [[nodiscard]] bool is_drained() const noexcept {
    return next_ == end_ && end_ != found_.data() + found_.size();
  }
  // Grows by two or more once all that has arrived by now is passed.
  [[nodiscard]] std::uint64_t laps() const noexcept { return laps_; }
  [[nodiscard]] bool failed() const noexcept { return failed_; }

 private:
  struct Buffer {
    ibv_recv_wr request{};
    ibv_sge entry{};
    std::byte* bytes = nullptr;
  };

  static Buffer& buffer_of(const ibv_wc& arrival) noexcept {
    return *reinterpret_cast<Buffer*>(arrival.wr_id);  // NOLINT(*-no-int-to-ptr)
  }

  [[gnu::always_inline]] bool refill() noexcept {
    const int count = queue_.poll(found_);
    if (count <= 0) {
      failed_ |= count < 0;
      ++laps_;
      return false;
    }
    next_ = found_.data();
    end_ = next_ + count;
    return true;
  }
  void post() noexcept;

  Slab slab_;
  CompletionQueue queue_;
  std::vector<Buffer> buffers_;
  std::array<ibv_wc, 32> found_{};
  const ibv_wc* next_ = found_.data();
  const ibv_wc* end_ = found_.data();
  ibv_recv_wr* spent_ = nullptr;
  std::size_t until_posting_ = 0;
  std::size_t posted_in_lap_ = 0;
  std::uint64_t laps_ = 0;
  ibv_srq* shared_ = nullptr;
  ibv_qp* own_queue_ = nullptr;
  bool failed_ = false;
};

}  // namespace polyrail::rail::rdma
