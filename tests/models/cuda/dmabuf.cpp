// Exports device memory for a NIC.
#include "models/cuda/dmabuf.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {

Result export_range(void* descriptor, Pointer pointer, std::size_t size, int type,
                    std::uint64_t flags) {
  constexpr std::size_t page = 4096;
  current();
  require(type == as_dmabuf && flags <= 1);
  require(flags == 0, Result::not_supported);
  require(size != 0 && size % page == 0 && pointer % page == 0);

  Dmabuf buffer{
      .size = size, .freed_offset = offsetof(Block::Header, freed), .count = 0, .parts = {}};
  std::vector<int> files;
  Pointer covered = pointer;
  for (const auto& [start, mapping] : state().space.mappings) {
    const Pointer from = std::max(pointer, start);
    const Pointer to = std::min(pointer + size, mapping->end());
    if (from >= to) continue;
    // Small allocations share pages, but every page has to hold one that cuda.h names.
    if (mapping->kind != Kind::plain && mapping->kind != Kind::mapped) continue;
    require(from / page * page <= covered);
    require(buffer.count < Dmabuf::max_parts, Result::not_supported);
    covered = (to + page - 1) / page * page;
    const auto* const file_start = reinterpret_cast<std::byte*>(&mapping->block->header());
    buffer.parts[buffer.count++] = {
        .offset = from - pointer,
        .size = to - from,
        .file_offset = static_cast<std::size_t>(mapping->bytes_at(from) - file_start)};
    files.push_back(mapping->block->descriptor());
  }
  require(covered == pointer + size);

  const std::size_t file_bytes = files.size() * sizeof(int);
  alignas(cmsghdr) std::array<char, Dmabuf::control_room> control{};
  iovec text{&buffer, sizeof buffer};
  const msghdr message = Dmabuf::message(text, std::span(control).first(CMSG_SPACE(file_bytes)));
  auto* const rights = reinterpret_cast<cmsghdr*>(control.data());
  rights->cmsg_len = CMSG_LEN(file_bytes);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), files.data(), file_bytes);
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends.data()) == 0,
          Result::operating_system);
  const bool sent = sendmsg(ends[0], &message, 0) > 0;
  close(ends[0]);
  if (!sent) close(ends[1]);
  require(sent, Result::operating_system);
  *static_cast<int*>(descriptor) = ends[1];
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
