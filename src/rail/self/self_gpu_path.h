// Copies between GPU buffers of one endpoint, which need no handle and no board.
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
  [[nodiscard]] Touch look(const memory::Shape& shape) noexcept override {
    return find(shape) ? Touch::done : Touch::stale;
  }
  [[nodiscard]] std::unique_ptr<Visit> visit(const memory::Shape& shape) override {
    auto made = std::make_unique<Leased>();
    made->region = find(shape);
    return made->region && made->lease.take(*made->region) ? std::move(made) : nullptr;
  }

 private:
  struct Leased final : Visit {
    void count(wire::Verb verb) noexcept override { region->count(verb); }

    std::shared_ptr<memory::Exposure> region;
    memory::Lease lease;
  };

  [[nodiscard]] std::shared_ptr<memory::Exposure> find(const memory::Shape& shape) const noexcept {
    auto region = services_.regions.find({shape.key.id, shape.key.generation}).region;
    return region && region->shape.seal == shape.seal ? region : nullptr;
  }

  const Services& services_;
};

}  // namespace polyrail::rail
