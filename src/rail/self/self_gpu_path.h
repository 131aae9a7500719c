// Copies between GPU buffers of one endpoint, which need no handle and no region directory.
#pragma once

#include "rail/gpu_path.h"
#include "rail/services.h"

namespace polyrail::rail {

class SelfGpuPath final : public GpuPath {
 public:
  explicit SelfGpuPath(const Services& services) noexcept : services_(services) {}

  [[nodiscard]] bool same_process() const noexcept override { return true; }
  [[nodiscard]] bool same_user() const noexcept override { return true; }
  [[nodiscard]] bool is_open() const noexcept override { return true; }
  Traffic& traffic() override { return services_.gpu_traffic(); }

  [[nodiscard]] bool pass(const os::Fd& /*file*/) noexcept override { return false; }
  [[nodiscard]] os::Fd take() noexcept override { return {}; }

  void admit() override {}
  [[nodiscard]] CopyResult look(const memory::RegionDescriptor& descriptor) noexcept override {
    return find(descriptor) ? CopyResult::done : CopyResult::stale;
  }
  [[nodiscard]] std::unique_ptr<Visit> visit(const memory::RegionDescriptor& descriptor) override {
    auto made = std::make_unique<Leased>();
    made->region = find(descriptor);
    return made->region && made->lease.take(*made->region) ? std::move(made) : nullptr;
  }

 private:
  struct Leased final : Visit {
    void count(wire::Verb verb) noexcept override { region->count(verb); }

    std::shared_ptr<memory::LocalRegion> region;
    memory::Lease lease;
  };

  [[nodiscard]] std::shared_ptr<memory::LocalRegion> find(
      const memory::RegionDescriptor& descriptor) const noexcept {
    auto region = services_.regions.find({descriptor.key.id, descriptor.key.generation}).region;
    return region && region->descriptor.key_digest == descriptor.key_digest ? region : nullptr;
  }

  const Services& services_;
};

}  // namespace polyrail::rail
