// A link's direct copies: which methods each side has, and how each reaches the other's memory.
#pragma once

#include <memory>

#include "rail/direct.h"
#include "rail/services.h"
#include "rail/shm/copy_chooser.h"
#include "rail/shm/shared.h"

namespace polyrail::rail::shm {

class ShmPath final : public DirectPath {
 public:
  ShmPath(const Services& services, KnemDevice knem);

  [[nodiscard]] Connection& connection() const noexcept { return shared_->connection; }
  [[nodiscard]] const std::shared_ptr<Shared>& shared() const noexcept { return shared_; }
  // Tries our methods, and tells the peer which work. Call it once the peer has sent a frame, and
  // before that frame is read.
  void probe();
  // Keeps the peer from starting any further copy with our regions.
  void close() noexcept;

  Terms terms(ConstBytes buffer, Access access) override;
  Loan lend(ConstBytes buffer, Access access, Method method) override;
  std::vector<std::byte> share(memory::LocalRegion& region) override;

  std::unique_ptr<PeerMemory> reach(std::span<const wire::Place> places) override;
  Acceptance accept(std::uint64_t address, std::uint64_t length, const wire::RailKey& key) override;
  Choice choose(Direction direction, std::uint64_t length, std::uint64_t pieces) override;
  [[nodiscard]] bool is_away() const noexcept override;
  std::unique_ptr<Window> open(const memory::RegionDescriptor& descriptor) override;

  [[nodiscard]] std::string why_refused() const override;

 private:
  void overcome_yama();
  void tell_abilities() const noexcept;
  // Abilities are hints that carry no data, so relaxed order will do.
  [[nodiscard]] bool peer_has(std::uint32_t ability) const noexcept {
    return (connection().peer_guest().abilities.load(std::memory_order_relaxed) & ability) != 0;
  }
  [[nodiscard]] std::string why_no_knem() const;
  [[nodiscard]] bool peer_can_attach() const noexcept;
  [[nodiscard]] bool must_take_ring(ConstBytes buffer, Access access) const noexcept;
  [[nodiscard]] bool needs_cookies(const memory::RegionDescriptor& descriptor) const noexcept;
  bool pass_store() noexcept;

  const Services& services_;
  std::shared_ptr<Shared> shared_;
  // Each is made when it is first needed. Writes and reads have one for a stretch, and one for
  // pages.
  std::shared_ptr<CopyChooser> message_chooser_;
  std::array<std::shared_ptr<CopyChooser>, 4> region_choosers_;
  bool admitted_ = false;
  bool store_passed_ = false;
};

}  // namespace polyrail::rail::shm
