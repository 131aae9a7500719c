// What a link over shared memory does for copies between GPUs.
#pragma once

#include "rail/gpu_path.h"
#include "rail/shm/shm_path.h"

namespace polyrail::rail::shm {

class ShmGpuPath final : public GpuPath {
 public:
  ShmGpuPath(const Services& given, ShmPath& host_path) noexcept
      : GpuPath(given, &host_path), shared_(host_path.shared()) {}

  [[nodiscard]] bool same_process() const noexcept override { return shared_->same_process; }
  [[nodiscard]] bool same_user() const noexcept override { return shared_->same_user; }
  [[nodiscard]] bool is_open() const noexcept override { return shared_->is_open(); }

  [[nodiscard]] bool pass(const os::Fd& file) noexcept override {
    return connection().pass_piece(file.get());
  }
  [[nodiscard]] os::Fd take() noexcept override { return connection().take_piece(); }

  [[nodiscard]] CopyResult look(const memory::RegionDescriptor& descriptor) noexcept override;
  [[nodiscard]] std::unique_ptr<Visit> visit(const memory::RegionDescriptor& descriptor) override;

 private:
  [[nodiscard]] Connection& connection() const noexcept { return shared_->connection; }

  std::shared_ptr<Shared> shared_;
};

}  // namespace polyrail::rail::shm
