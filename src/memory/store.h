// The one file in memory that a context shares with its peers on this host: the region directory,
// and then all that allocate() has given out. Thread-safe.
//
// The file is vast and sparse, and no part of it is given out twice. So one descriptor serves any
// number of allocations; freeing gives the pages back, whoever still maps them; and a stopped
// peer's late copy cannot reach a later allocation.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "memory/region_directory.h"
#include "os/mapping.h"
#include "wire/frame.h"

namespace polyrail::memory {

class Store;

// The store outlives its allocations.
class Allocation : Immovable {
 public:
  explicit Allocation(Store& store) noexcept : store_(store) {}
  ~Allocation();

  [[nodiscard]] Bytes bytes() const noexcept { return {mapping_.data(), size_}; }
  [[nodiscard]] const wire::RailKey& key() const noexcept { return key_; }

 private:
  friend class Store;
  Store& store_;
  os::Mapping mapping_;
  std::size_t size_ = 0;
  wire::RailKey key_;
};

class Store : Immovable {
 public:
  // Throws Error.
  std::shared_ptr<Allocation> allocate(std::size_t bytes);
  // Gives the allocation that holds all of the buffer, or null.
  [[nodiscard]] std::shared_ptr<Allocation> find(ConstBytes buffer) noexcept;

  // Makes the file if need be. Null if this process can have none.
  [[nodiscard]] DirectoryEntry* directory() noexcept;
  // Comes before the first use of an entry of the region directory. False if the kernel has no page
  // for it.
  [[nodiscard]] bool commit_entry(std::size_t slot);
  // Gives -1 while there is no file.
  [[nodiscard]] int descriptor() noexcept;

 private:
  friend class Allocation;
  bool open() noexcept;
  void free(const Allocation& allocation) noexcept;

  std::atomic<bool> any_{false};  // relaxed: whoever has a pointer has seen its allocation made
  std::mutex mutex_;              // guards what follows
  os::Fd file_;
  os::Mapping directory_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t used_ = directory_bytes;
  std::map<std::uint64_t, std::weak_ptr<Allocation>> allocations_;  // by address
};

}  // namespace polyrail::memory
