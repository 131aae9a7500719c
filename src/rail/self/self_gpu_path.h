// Copies between GPU buffers of one endpoint, which need no handle and no region directory.
#pragma once

#include "rail/gpu_path.h"
#include "rail/services.h"

namespace polyrail::rail {

class SelfGpuPath final : public GpuPath {
 public:
  explicit SelfGpuPath(const Services& given) noexcept : GpuPath(given, nullptr) {}

  [[nodiscard]] CopyResult look(const memory::RegionDescriptor& descriptor) noexcept override {
    return find(descriptor) ? CopyResult::done : CopyResult::stale;
  }
  [[nodiscard]] std::unique_ptr<Visit> visit(const memory::RegionDescriptor& descriptor) override {
    auto made = std::make_unique<Leased>();
    made->region = find(descriptor);
    if (!made->region || !made->lease.take(*made->region)) return nullptr;
    made->entry = &made->region->entry();
    return made;
  }

 private:
  struct Leased final : Visit {
    std::shared_ptr<memory::LocalRegion> region;
    memory::Lease lease;
  };

  [[nodiscard]] std::shared_ptr<memory::LocalRegion> find(
      const memory::RegionDescriptor& descriptor) const noexcept {
    auto region = services.regions.find({descriptor.key.id, descriptor.key.generation}).region;
    return region && region->descriptor.key_digest == descriptor.key_digest ? region : nullptr;
  }
};

}  // namespace polyrail::rail
