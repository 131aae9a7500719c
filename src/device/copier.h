// The one interface between the engine and a GPU driver. A copier belongs to one endpoint.
//
// Copies run by themselves once they start, and never wait for the application's streams. So
// waiting for one takes no longer than the copies before it. Whatever is not noexcept throws Error.
#pragma once

#include <polyrail/status.h>
#include <polyrail/transfer.h>

#include <memory>
#include <span>
#include <vector>

#include "base/scattered.h"
#include "device/handle_cache.h"
#include "device/placement.h"
#include "os/fd.h"
#include "wire/gpu.h"

namespace polyrail::device {

inline constexpr std::size_t block_bytes = std::size_t{1} << 20U;
// A piece of this length keeps the GPU busy for as long as its own copy call takes.
inline constexpr std::size_t long_piece = std::size_t{4} << 20U;

// Staging is host memory that payload passes through.
struct Staging {
  std::byte* bytes = nullptr;
  bool pinned = false;
};
using Block = std::shared_ptr<const Staging>;

// Copies of one kind wait only for each other.
enum class Way : std::uint8_t { in, out, across };

// Each of `layers` is moved once for each pair of pages, and shifted by them.
struct PageMoves {
  std::span<const Move> layers;
  PageList to_pages;
  PageList from_pages;
  std::uint64_t to_stride = 0;
  std::uint64_t from_stride = 0;
};

class Copies : Immovable {
 public:
  // Waits for the copies that are under way.
  virtual ~Copies() = default;

  // `block` holds the host's side of the moves, if they have one, and is kept for as long as they
  // run.
  virtual void add(std::span<const Move> moves, Block block) = 0;
  virtual void add(const PageMoves& pages) = 0;
  // Returns whether all copies had ended at the last Copier::poll(). Then any stream sees the
  // bytes.
  [[nodiscard]] virtual bool done() const = 0;
  virtual void wait() = 0;
};

// An export lets another process map an allocation, or the next few pieces of one.
struct Export {
  wire::GpuHandle handle{};
  std::vector<std::uint64_t> lengths{};  // of the pieces
  std::vector<os::Fd> files{};           // one for each
};

class Importer : Immovable {
 public:
  virtual ~Importer() = default;

  // Gives the mapping once it is whole, and else null.
  virtual std::unique_ptr<Mapping> add(const Export& given) = 0;
  [[nodiscard]] virtual std::uint64_t mapped_bytes() const noexcept = 0;
};

class Copier : public Locator {
 public:
  // Throws bad_address if any part of the allocation between these addresses has been freed.
  virtual void verify(const Allocation& allocation, std::uint64_t from, std::uint64_t to) = 0;

  // Returns a block of at least `bytes`. It is not pinned if the pool has none to wait for.
  virtual Block take_block(int device, std::size_t bytes) = 0;
  // Is like take_block(), for a small payload, and shares the block with others.
  virtual Block take_slice(int device, std::size_t bytes) = 0;
  // Returns a pinned block if that costs no wait, and otherwise null.
  virtual Block spare_block(int device) = 0;

  // Begins one transfer's copies. `near` says that a kernel which reaches our side of them also
  // reaches the other. With Way::across, our side is on one GPU.
  virtual std::unique_ptr<Copies> begin(Way way, const Placement& ours, bool near) = 0;
  // Is like begin(), but a few short pieces share a call of the driver with those of other
  // transfers. Between start_merging() and stop_merging(), which nest, they wait for each other.
  virtual std::unique_ptr<Copies> begin_merged(Way way, const Placement& ours, bool near) = 0;
  virtual void start_merging() noexcept = 0;
  virtual void stop_merging() noexcept = 0;
  // Returns whether enough merged copies are under way to keep the GPU busy.
  [[nodiscard]] virtual bool is_backed_up(Way way, int device) const noexcept = 0;
  // Returns whether any copy has ended since the last call.
  virtual bool poll() noexcept = 0;
  [[nodiscard]] virtual bool busy() const noexcept = 0;

  // Exports the allocation, from the piece that starts `from` bytes into it.
  virtual Export export_from(const Allocation& allocation, std::uint64_t from) = 0;
  // Returns a dma-buf by which a device can reach these whole pages of the allocation. It is empty
  // if the driver gives none.
  virtual os::Fd export_dmabuf(const Allocation& allocation, ConstBytes pages) noexcept = 0;
  virtual std::unique_ptr<Importer> begin_import(Sharing sharing, std::uint64_t bytes,
                                                 int device) = 0;
  [[nodiscard]] virtual HandleCache& handles() noexcept = 0;

  // Logs the error, unless it repeats the last one.
  virtual void report(const Error& error) noexcept = 0;

 protected:
  ~Copier() = default;
};

class Merging : Immovable {
 public:
  explicit Merging(Copier& copier) noexcept : copier_(copier) { copier.start_merging(); }
  ~Merging() { copier_.stop_merging(); }

 private:
  Copier& copier_;
};

}  // namespace polyrail::device
