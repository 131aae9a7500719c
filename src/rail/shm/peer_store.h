// The peer's store as we map it: its region directory, and those of its allocations that we have
// copied with.
#pragma once

#include <memory>
#include <unordered_map>

#include "memory/region_directory.h"
#include "rail/shm/connection.h"
#include "wire/key.h"

namespace polyrail::rail::shm {

class PeerStore {
 public:
  explicit PeerStore(Connection& connection) : connection_(connection) {}

  // Both give null if the peer has passed no store, or it cannot be mapped. Ask only after a frame
  // that the peer sent once it had passed it.
  memory::DirectoryEntry* entry_of(const wire::RegionKey& key) noexcept;
  std::shared_ptr<const os::Mapping> map(const wire::RailKey& allocation);

  // Whether either call has ever failed, and why.
  [[nodiscard]] bool failed() const noexcept { return failed_; }
  [[nodiscard]] std::string why_not() const;

 private:
  bool open() noexcept;

  Connection& connection_;
  std::uint64_t file_bytes_ = 0;  // 0 until the file has been checked
  bool failed_ = false;
  int error_ = 0;  // of mmap
  os::Mapping directory_;
  // The key is the offset. An allocation that the peer has freed costs only address space.
  std::unordered_map<std::uint64_t, std::shared_ptr<const os::Mapping>> allocations_;
  std::size_t sweep_at_ = 0;
};

}  // namespace polyrail::rail::shm
