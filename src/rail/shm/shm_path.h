// A link's direct copies: which methods each side has, and the making of each kind of copy.
#pragma once

#include <memory>

#include "rail/direct.h"
#include "rail/services.h"
#include "rail/shm/shared.h"

namespace polyrail::rail::shm {

class ShmPath final : public DirectPath {
 public:
  ShmPath(const Services& services, KnemDevice knem);

  [[nodiscard]] Connection& connection() const noexcept { return shared_->connection; }
  [[nodiscard]] const std::shared_ptr<Shared>& shared() const noexcept { return shared_; }
  // Once the peer has sent a frame: tries our methods, and tells it which work.
  void probe();
  // Afterwards the peer starts no copy with our regions.
  void close() noexcept;

  Terms terms(ConstBytes buffer, Access access) override;
  Loan lend(ConstBytes buffer, Access access, Method method) override;
  [[nodiscard]] std::string why_refused() const override;

  std::unique_ptr<DirectSend> offer(ConstBytes source, wire::Offer& offer) override;
  Acceptance accept(const wire::Offer& offer, const wire::RailKey& key, Bytes destination) override;

  void admit() override;
  std::vector<std::byte> key_for(memory::LocalRegion& region) override;
  [[nodiscard]] bool peer_declines() const noexcept override;
  std::unique_ptr<Window> open(const memory::RegionDescriptor& descriptor) override;
  [[nodiscard]] Reach reach_without_window() const noexcept override;
  std::unique_ptr<CopyOwner> own_copy(std::uint64_t pieces) override;
  std::unique_ptr<CopyHelper> help_copy(wire::Ticket ticket, std::uint64_t pieces,
                                        std::span<const wire::Place> places) override;

 private:
  void overcome_yama();
  void tell_abilities() const noexcept;
  [[nodiscard]] bool peer_has(std::uint32_t ability) const noexcept {
    return shared_->peer_has(ability);
  }
  [[nodiscard]] std::string why_no_knem() const;
  [[nodiscard]] bool peer_can_attach() const noexcept;
  [[nodiscard]] bool must_take_ring(ConstBytes buffer, Access access) const noexcept;
  bool pass_store() noexcept;

  const Services& services_;
  std::shared_ptr<Shared> shared_;
  bool admitted_ = false;
  bool store_passed_ = false;
};

}  // namespace polyrail::rail::shm
