#include "models/rdma/pages.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "models/cuda/dmabuf.h"
#include "models/rdma/state.h"

namespace polyrail::test::rdma::model {
namespace {

// Pinned ranges are marked with a memory policy that changes nothing, and that a new mapping at
// the same address lacks. A userfaultfd would be more exact, but the code under test needs its own.
bool mark(std::uintptr_t first_page, std::size_t size) {
  return syscall(SYS_mbind, first_page, size, MPOL_LOCAL, nullptr, 0, 0) == 0;
}

bool marks_work = false;  // a container may forbid the calls

bool has_lost_mark(const std::byte* address) {
  int policy = MPOL_DEFAULT;
  if (!marks_work) return false;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0, address, MPOL_F_ADDR);
  return policy == MPOL_DEFAULT;
}

bool was_remapped(const std::byte* start, std::size_t size) {
  return has_lost_mark(start) || (size > page_bytes && has_lost_mark(start + size - 1));
}

// The new mark would make them look sound again.
void note_stale_regions(const std::byte* start, const std::byte* end) {
  for (const auto& [handle, region] : state().regions) {
    if (region->locked_bytes == 0) continue;
    const std::byte* const data = region->extents.front().data;
    const std::byte* const from = std::max(start, data);
    const std::byte* const to = std::min(end, data + region->length);
    if (from < to && was_remapped(from, to - from)) region->stale = true;
  }
}

}  // namespace

std::size_t in_pages(const void* start, std::size_t size) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(start) % page_bytes;
  return (lead + size + page_bytes - 1) / page_bytes * page_bytes;
}

void pin(void* start, std::size_t size, bool writable) {
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(start) / page_bytes * page_bytes;
  auto* const first = reinterpret_cast<std::byte*>(page);
  const std::size_t all = in_pages(start, size);
  require(madvise(first, all, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0, EFAULT);
  note_stale_regions(first, first + all);
  marks_work = mark(page, all);
}

bool is_writable(const void* address) {
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(address) / page_bytes * page_bytes;
  return madvise(reinterpret_cast<void*>(page), page_bytes, MADV_POPULATE_WRITE) == 0;
}

std::vector<Extent> attach_dmabuf(int descriptor, std::size_t offset, std::size_t size) {
  cuda::Dmabuf buffer{};
  alignas(cmsghdr) std::array<char, cuda::Dmabuf::control_room> control{};
  iovec text{&buffer, sizeof buffer};
  msghdr message = cuda::Dmabuf::message(text, control);
  const ssize_t got = recvmsg(descriptor, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  require(got == sizeof buffer && CMSG_FIRSTHDR(&message) != nullptr,
          got < 0 && errno == EBADF ? EBADF : EINVAL);
  std::vector<Extent> extents;
  for (std::size_t i = 0; i < buffer.count; ++i) {
    const cuda::Dmabuf::Part& part = buffer.parts[i];
    int file = -1;
    std::memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)) + i * sizeof file, sizeof file);
    const std::size_t mapped = part.file_offset + part.size;
    void* const start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (start == MAP_FAILED) continue;
    const std::shared_ptr<void> mapping(start, [mapped](void* at) { munmap(at, mapped); });
    const std::size_t from = std::max(offset, part.offset);
    const std::size_t to = std::min(offset + size, part.offset + part.size);
    if (from >= to) continue;
    auto* const bytes = static_cast<std::byte*>(start);
    extents.push_back(
        {.offset = from - offset,
         .size = to - from,
         .data = bytes + part.file_offset + (from - part.offset),
         .mapping = mapping,
         .freed = reinterpret_cast<const std::atomic<bool>*>(bytes + buffer.freed_offset)});
  }
  require(offset <= buffer.size && size <= buffer.size - offset);
  return extents;
}

bool resolve(const Domain& domain, const ibv_sge& range, unsigned access, Pieces& pieces) {
  if (range.length == 0) return true;
  const bool remote = !only(access, IBV_ACCESS_LOCAL_WRITE);
  const auto found = domain.nic().regions.find(range.lkey ^ (remote ? remote_key_bit : 0));
  if (found == domain.nic().regions.end()) return false;
  const Region& region = *found->second;
  const std::uint64_t offset = range.addr - region.start;
  if (region.pd != &domain || !only(access, region.access) || offset > region.length ||
      range.length > region.length - offset) {
    return false;
  }
  std::size_t covered = 0;
  for (const Extent& extent : region.extents) {
    const std::size_t from = std::max(offset, extent.offset);
    const std::size_t to = std::min(offset + range.length, extent.offset + extent.size);
    if (from >= to || (extent.freed != nullptr && *extent.freed)) continue;
    std::byte* const data = extent.data + (from - extent.offset);
    if (region.locked_bytes != 0 && (region.stale || was_remapped(data, to - from))) continue;
    if (region.read_only && is_writable(region.addr)) continue;
    pieces.emplace_back(data, to - from);
    covered += to - from;
  }
  if (covered != range.length)
    violation("a region was used after its memory was unmapped, freed or made writable");
  return covered == range.length;
}

bool resolve(const Domain& domain, const List<ibv_sge>& ranges, unsigned access, Pieces& pieces) {
  return std::ranges::all_of(
      ranges, [&](const ibv_sge& range) { return resolve(domain, range, access, pieces); });
}

void copy_pieces(const Pieces& to, const Pieces& from) {
  auto next = to.begin();
  std::span<std::byte> room;
  for (std::span<std::byte> piece : from) {
    while (!piece.empty()) {
      if (room.empty()) room = *next++;
      const std::size_t size = std::min(room.size(), piece.size());
      std::memmove(room.data(), piece.data(), size);
      room = room.subspan(size);
      piece = piece.subspan(size);
    }
  }
}

}  // namespace polyrail::test::rdma::model
