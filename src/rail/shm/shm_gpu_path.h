// What a link over shared memory does for copies between GPUs.
#pragma once

#include "rail/gpu_path.h"
#include "rail/shm/shm_path.h"

namespace polyrail::rail::shm {

class ShmGpuPath final : public GpuPath {
 public:
  ShmGpuPath(const Services& services, ShmPath& host_path) noexcept
      : services_(services), host_path_(host_path) {}

  [[nodiscard]] bool same_process() const noexcept override;
  [[nodiscard]] bool same_user() const noexcept override { return connection().same_user(); }
  [[nodiscard]] bool is_open() const noexcept override;
  Traffic& traffic() override { return services_.gpu_traffic(); }

  [[nodiscard]] bool pass(const os::Fd& file) noexcept override {
    return connection().pass_piece(file.get());
  }
  [[nodiscard]] os::Fd take() noexcept override { return connection().take_piece(); }

  void admit() override { host_path_.admit(); }
  [[nodiscard]] CopyResult look(const memory::RegionDescriptor& descriptor) noexcept override;
  [[nodiscard]] std::unique_ptr<Visit> visit(const memory::RegionDescriptor& descriptor) override;

 private:
  [[nodiscard]] Connection& connection() const noexcept { return host_path_.connection(); }
  [[nodiscard]] memory::DirectoryEntry* entry_of(
      const memory::RegionDescriptor& descriptor) const noexcept;

  const Services& services_;
  ShmPath& host_path_;
};

}  // namespace polyrail::rail::shm
