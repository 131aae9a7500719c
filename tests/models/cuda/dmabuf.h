// What stands for a dma-buf between the model of the driver and that of the RDMA devices: a socket
// with one message, which carries the files of the memory and which a reader only peeks at.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <span>

namespace polyrail::test::cuda {

struct Dmabuf {
  static constexpr std::size_t max_parts = 64;
  static constexpr std::size_t control_room = CMSG_SPACE(max_parts * sizeof(int));

  // One allocation. What a page holds besides allocations is in no part.
  struct Part {
    std::size_t offset;
    std::size_t size;
    std::size_t file_offset;
  };

  std::size_t size;
  std::size_t freed_offset;  // in each file, of an atomic flag that says that it was freed
  std::size_t count;
  std::array<Part, max_parts> parts;

  static msghdr message(iovec& text, std::span<char> control) {
    msghdr header{};
    header.msg_iov = &text;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    return header;
  }
};

}  // namespace polyrail::test::cuda
