// What one request to the device needs: its record, and a buffer for a packet or a small read.
#pragma once

#include <deque>
#include <list>

#include "base/list.h"
#include "rail/rdma/slab.h"

namespace polyrail::rail::rdma {

class PacketLink;
struct Fetch;
struct Queued;

enum class Errand : std::uint8_t { packet, read, probe };

struct Slot : Hook<Queued> {
  PacketLink* link = nullptr;
  Slot* next_spare = nullptr;
  std::byte* bytes = nullptr;
  std::uint32_t key = 0;  // of `bytes`
  std::uint32_t length = 0;
  Errand errand{};
  bool awaited = false;  // it will have a completion of its own

  // These belong to a read.
  Fetch* fetch = nullptr;
  std::byte* to = nullptr;
  std::uint32_t to_key = 0;
  std::uint32_t from_key = 0;
  std::uint64_t from = 0;
  std::size_t part = 0;  // where its bytes belong, if they come by the buffer
  std::size_t into_part = 0;

  // The rail uses these as it likes.
  std::uint64_t note = 0;
  std::size_t loose_before = 0;
  ibv_sge entry{};
  ibv_send_wr request{};

  [[nodiscard]] std::uint64_t id() const noexcept { return reinterpret_cast<std::uintptr_t>(this); }
  static Slot& of(const ibv_wc& completion) noexcept {
    return *reinterpret_cast<Slot*>(completion.wr_id);  // NOLINT(*-no-int-to-ptr)
  }
};

// The pool grows on demand, for as long as memory can be pinned.
class SendPool : Immovable {
 public:
  // Throws Error.
  SendPool(memory::RegistrationCache& cache, std::size_t buffer_bytes, std::size_t most);

  [[nodiscard]] std::size_t spare() const noexcept { return spare_count_; }
  // Whether over a quarter of the slots is in use.
  [[nodiscard]] bool is_crowded() const noexcept { return spare_count_ < roomy_; }
  // Returns whether the pool has grown.
  bool grow() noexcept;

  // Requires a spare slot.
  Slot& take() noexcept {
    --spare_count_;
    return *std::exchange(spare_, spare_->next_spare);
  }
  void give(Slot& slot) noexcept {
    slot.next_spare = std::exchange(spare_, &slot);
    ++spare_count_;
  }

 private:
  void add_slab();

  Slot* spare_ = nullptr;
  std::size_t spare_count_ = 0;
  std::size_t roomy_ = 0;
  memory::RegistrationCache& cache_;
  std::size_t buffer_bytes_;
  std::size_t most_;
  std::list<Slab> slabs_;
  std::deque<Slot> slots_;
};

}  // namespace polyrail::rail::rdma
