#include "models/cuda/address_space.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "models/cuda/state.h"
#include "support/patience.h"

namespace polyrail::test::cuda::model {
namespace {

constexpr std::uint64_t block_magic = 0x6b63'6f6c'6275'7067;
constexpr std::size_t header_room = 4096;
constexpr std::size_t arena_size = std::size_t{32} << 30U;
// The same in every process, so that a peer's address, or a dead one's, looks like a valid one.
// The thread sanitizer leaves a program few places to choose from.
constexpr Pointer arena_hint = thread_sanitized ? 0x40'0000'0000 : 0x2000'0000'0000;

// A block that its owner has freed, and that stays allocated for as long as an importer has it.
struct Freed {
  int descriptor;
  int device;
  std::size_t size;
};

std::vector<Freed>& freed_blocks() {
  static auto* const all = new std::vector<Freed>;
  return *all;
}

struct flock whole_file(short type) {
  struct flock lock{};
  lock.l_type = type;
  return lock;
}

bool is_claimed(int descriptor) {
  struct flock lock = whole_file(F_WRLCK);
  return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace

Block::Block(std::size_t size, int device, int handle_types)
    : descriptor_(memfd_create("cuda-model", MFD_CLOEXEC)), imported_(false) {
  require(descriptor_ >= 0, Result::out_of_memory);
  map(ftruncate(descriptor_, static_cast<off_t>(header_room + size)) == 0 ? header_room + size : 0);
  new (start_) Header{block_magic, size, device, handle_types, false};
}

Block::Block(int descriptor) : descriptor_(descriptor), imported_(true) {
  struct stat file{};
  std::uint64_t magic = 0;
  const bool ours = fstat(descriptor_, &file) == 0 &&
                    pread(descriptor_, &magic, sizeof magic, 0) > 0 && magic == block_magic;
  map(ours ? file.st_size : 0);
  claim();
}

// A lock on a description of our own shows the exporter that we have the block, until we close it
// or die.
void Block::claim() {
  const int own =
      open(("/proc/self/fd/" + std::to_string(descriptor_)).c_str(), O_RDWR | O_CLOEXEC);
  if (own < 0) return;
  close(std::exchange(descriptor_, own));
  struct flock lock = whole_file(F_RDLCK);
  fcntl(descriptor_, F_OFD_SETLK, &lock);
}

void Block::map(std::size_t file_size) {
  file_size_ = file_size;
  start_ = mmap(nullptr, file_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start_ != MAP_FAILED) return;
  close(descriptor_);
  throw Refusal{imported_ ? Result::invalid_value : Result::out_of_memory};
}

Block::~Block() {
  if (!imported_ && is_claimed(descriptor_)) {
    freed_blocks().push_back({descriptor_, header().device, header().size});
  } else {
    close(descriptor_);
  }
  munmap(start_, file_size_);
}

std::byte* Block::bytes() const { return static_cast<std::byte*>(start_) + header_room; }

std::uint64_t Block::inode() const {
  struct stat file{};
  fstat(descriptor_, &file);
  return file.st_ino;
}

std::byte* Mapping::bytes_at(Pointer pointer) const {
  return block ? block->bytes() + (pointer - start) : reinterpret_cast<std::byte*>(pointer);
}

void Mapping::check_alive() const {
  if (!alive) violation("memory was freed, closed or unmapped while the device still used it");
  if (block && block->header().freed) violation("the device used memory that its exporter freed");
}

// The model of the RDMA devices knows the pages that it has pinned by their memory policy. As with
// the real driver, no userfaultfd hears of the change.
void Mapping::migrate() const {
  if (kind == Kind::managed) syscall(SYS_mbind, start, size, MPOL_DEFAULT, nullptr, 0, 0);
}

Pointer AddressSpace::take(std::size_t size, std::size_t alignment) {
  if (base_ == 0) {
    void* const arena = mmap(reinterpret_cast<void*>(arena_hint), arena_size, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(arena != MAP_FAILED, Result::out_of_memory);
    base_ = reinterpret_cast<Pointer>(arena);
  }
  require(size <= arena_size, Result::out_of_memory);
  const auto aligned = [&](Pointer at) { return (at + alignment - 1) / alignment * alignment; };
  Pointer start = aligned(base_);
  for (const auto& [next, next_size] : taken_) {
    if (start + size <= next) break;
    start = aligned(next + next_size);
  }
  require(start + size <= base_ + arena_size, Result::out_of_memory);
  taken_[start] = size;
  return start;
}

bool AddressSpace::is_device_address(Pointer pointer) const {
  return base_ != 0 && pointer - base_ < arena_size;
}

Mapping& AddressSpace::add(Mapping mapping) {
  mapping.buffer_id = ++state().last_buffer_id;
  auto& place = mappings[mapping.start];
  place = std::make_shared<Mapping>(std::move(mapping));
  return *place;
}

void AddressSpace::remove(const Mapping& mapping) {
  const std::shared_ptr<Mapping> gone = std::move(mappings.extract(mapping.start).mapped());
  gone->alive = false;
  if (gone->kind == Kind::plain) gone->block->header().freed = true;
  if (gone->kind == Kind::pinned || gone->kind == Kind::managed) {
    std::free(reinterpret_cast<void*>(gone->start));
  } else if (gone->kind != Kind::mapped) {
    give_back(gone->start);
  }
}

std::shared_ptr<Mapping> AddressSpace::find(Pointer pointer) const {
  const auto next = mappings.upper_bound(pointer);
  if (next == mappings.begin()) return nullptr;
  const auto& mapping = std::prev(next)->second;
  return pointer < mapping->end() ? mapping : nullptr;
}

bool AddressSpace::overlaps(Pointer start, std::size_t size) const {
  const auto next = mappings.lower_bound(start);
  return find(start) || (next != mappings.end() && next->first - start < size);
}

std::pair<Pointer, std::size_t> AddressSpace::reservation_of(Pointer pointer) const {
  for (const auto& [start, size] : reservations) {
    if (pointer - start < size) return {start, size};
  }
  return {};
}

std::shared_ptr<Block> make_block(std::size_t size, int device, int handle_types) {
  const std::size_t limit = state().device_limit;
  require(size <= limit && bytes_on(device) <= limit - size, Result::out_of_memory);
  auto block = std::make_shared<Block>(size, device, handle_types);
  block->id = ++state().last_buffer_id;
  return block;
}

std::vector<const Block*> all_blocks() {
  std::set<const Block*> blocks;
  for (const auto& [start, mapping] : state().space.mappings) blocks.insert(mapping->block.get());
  for (const auto& [handle, reference] : state().blocks) blocks.insert(reference.block.get());
  blocks.erase(nullptr);
  return {blocks.begin(), blocks.end()};
}

std::size_t bytes_on(int device) {
  std::erase_if(freed_blocks(), [](const Freed& block) {
    return !is_claimed(block.descriptor) && close(block.descriptor) == 0;
  });
  std::size_t bytes = 0;
  for (const Freed& block : freed_blocks()) {
    if (block.device == device) bytes += block.size;
  }
  for (const Block* block : all_blocks()) {
    if (!block->imported() && block->header().device == device) bytes += block->header().size;
  }
  return bytes;
}

std::size_t bytes_pinned() {
  std::size_t bytes = 0;
  for (const auto& [start, mapping] : state().space.mappings) {
    if (mapping->on_host()) bytes += mapping->size;
  }
  return bytes;
}

}  // namespace polyrail::test::cuda::model
