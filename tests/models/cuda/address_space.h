// Device memory, and the addresses that it has in this process.
//
// The bytes lie in a memfd, which other processes can map. Device addresses lie in a range that is
// reserved and inaccessible, so the CPU faults on them, and system calls give EFAULT.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/cuda/abi.h"
#include "models/cuda/controls.h"

namespace polyrail::test::cuda::model {

struct Context;
struct Work;

// One physical allocation.
class Block {
 public:
  // Shared by every process that has the block.
  struct Header {
    std::uint64_t magic;
    std::size_t size;
    int device;
    int handle_types;
    std::atomic<bool> freed;  // by cuMemFree at its owner
  };

  Block(std::size_t size, int device, int handle_types);
  // Takes over a descriptor of another Block's. Refuses any other.
  explicit Block(int descriptor);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  [[nodiscard]] Header& header() const { return *static_cast<Header*>(start_); }
  [[nodiscard]] std::byte* bytes() const;
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::uint64_t inode() const;
  [[nodiscard]] bool imported() const { return imported_; }

  std::uint64_t id = 0;

 private:
  void map(std::size_t file_size);
  void claim();

  int descriptor_;
  bool imported_;
  void* start_ = nullptr;
  std::size_t file_size_ = 0;
};

enum class Kind : std::uint8_t { plain, pooled, opened, mapped, managed, pinned };

// A range of addresses that the driver knows.
struct Mapping {
  Kind kind = Kind::plain;
  Pointer start = 0;
  std::size_t size = 0;
  Context* context = nullptr;      // none for Kind::pooled and Kind::mapped
  std::shared_ptr<Block> block{};  // none where the CPU has the memory at `start`
  std::uint64_t buffer_id = 0;
  bool alive = true;
  bool sync_memops = false;
  std::vector<std::weak_ptr<Work>> memops{};  // "synchronous" ones that have returned early

  // Kind::opened: whose it is and where, and how often it was opened.
  int exporter = 0;
  Pointer exported_at = 0;
  std::size_t opens = 1;
  // Kind::mapped
  BlockHandle handle{};
  std::array<int, model_devices> rights{};

  [[nodiscard]] Pointer end() const { return start + size; }
  // Pool memory takes the attribute, to no effect.
  [[nodiscard]] bool is_synchronous() const { return sync_memops && kind != Kind::pooled; }
  [[nodiscard]] bool on_host() const { return kind == Kind::pinned; }
  [[nodiscard]] std::byte* bytes_at(Pointer pointer) const;
  // A violation if work that is running may no longer touch it.
  void check_alive() const;
  // A device is about to touch it, so the pages of managed memory move away from under any pin.
  void migrate() const;
};

class AddressSpace {
 public:
  // The lowest free device addresses, so that freed ones come back at once.
  Pointer take(std::size_t size, std::size_t alignment);
  void give_back(Pointer start) { taken_.erase(start); }
  [[nodiscard]] bool is_device_address(Pointer pointer) const;

  Mapping& add(Mapping mapping);
  void remove(const Mapping& mapping);
  // Null if no mapping holds the pointer.
  [[nodiscard]] std::shared_ptr<Mapping> find(Pointer pointer) const;
  [[nodiscard]] bool overlaps(Pointer start, std::size_t size) const;
  // Empty if no reservation holds the pointer.
  [[nodiscard]] std::pair<Pointer, std::size_t> reservation_of(Pointer pointer) const;

  std::map<Pointer, std::shared_ptr<Mapping>> mappings;
  std::map<Pointer, std::size_t> reservations;

 private:
  Pointer base_ = 0;
  std::map<Pointer, std::size_t> taken_;
};

// A new block, unless the device is full.
std::shared_ptr<Block> make_block(std::size_t size, int device, int handle_types = 0);
// Every block that this process has, once each.
std::vector<const Block*> all_blocks();
// That includes the blocks which this process has freed, and another still has.
std::size_t bytes_on(int device);
std::size_t bytes_pinned();

}  // namespace polyrail::test::cuda::model
