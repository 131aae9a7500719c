// How a device gets at the memory of a region.
#pragma once

#include <span>

#include "models/rdma/objects.h"

namespace polyrail::test::rdma::model {

using Pieces = List<std::span<std::byte>>;

inline constexpr std::size_t page_bytes = 4096;
// A remote key differs from its local one by this, so that neither works in the other's place.
inline constexpr std::uint32_t remote_key_bit = 1U << 30U;

// The size of the whole pages that hold the range.
std::size_t in_pages(const void* start, std::size_t size);
// Faults the pages in, or refuses with EFAULT. A real registration keeps them when their addresses
// are unmapped. The model cannot, so it makes any later use a violation.
void pin(void* start, std::size_t size, bool writable);
// A store to a page that was pinned while read-only would move the process to a copy. So the model
// makes it a violation to use such a region once its page is writable.
bool is_writable(const void* address);
// Refuses a descriptor that is not from the model of the CUDA driver.
std::vector<Extent> attach_dmabuf(int descriptor, std::size_t offset, std::size_t size);

// Appends the range, unless the key does not give that access to it.
bool resolve(const Domain& domain, const ibv_sge& range, unsigned access, Pieces& pieces);
bool resolve(const Domain& domain, const List<ibv_sge>& ranges, unsigned access, Pieces& pieces);
// All of `from`, for which `to` has room.
void copy_pieces(const Pieces& to, const Pieces& from);

}  // namespace polyrail::test::rdma::model
