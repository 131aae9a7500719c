// A message in any of UCP's datatypes, with a record of what its generic callbacks were asked.
#pragma once

#include <array>
#include <iosfwd>
#include <vector>

#include "ucp/rig.h"

namespace polyrail::test {

enum class Shape : std::uint8_t { contiguous, iov, generic, coarse_iov };
void PrintTo(Shape shape, std::ostream* out);
inline constexpr std::array every_shape{Shape::contiguous, Shape::iov, Shape::generic};

class Message {
 public:
  // It starts blank. An iov has uneven pieces, some of them empty, each in a block of its own.
  // Those of a coarse one are longer, and so fewer.
  Message(Shape shape, std::size_t size);
  Message(Shape shape, std::size_t size, std::uint64_t seed);
  // Expects that each packing or unpacking that started has been finished, once.
  ~Message();
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  void* buffer();
  [[nodiscard]] std::size_t count() const;
  [[nodiscard]] With with() const { return With().datatype(datatype); }
  [[nodiscard]] Buffer contents() const;

  ucs_status_ptr_t send(ucp_ep_h ep, ucp_tag_t tag) {
    return ucp_tag_send_nbx(ep, buffer(), count(), tag, with());
  }
  ucs_status_ptr_t receive(const Node& node, ucp_tag_t tag) {
    return ucp_tag_recv_nbx(node.worker, buffer(), count(), tag, whole_tag, with());
  }

  ucp_datatype_t datatype = ucp_dt_make_contig(1);
  // The rest is for a generic message.
  std::size_t granule = 1;  // Packing stops at multiples of this, as an MPI's does at elements.
  ucs_status_t unpack_status = UCS_OK;
  std::size_t moved = 0;  // packed or unpacked so far
  std::size_t largest_piece = 0;

 private:
  static const ucp_generic_dt_ops_t callbacks;

  void* start(const void* buffer, std::size_t count);
  std::byte* take(std::size_t offset, std::size_t size);

  Shape shape_;
  std::size_t size_;
  std::vector<Buffer> pieces_;
  std::vector<ucp_dt_iov_t> iov_;
  int open_states_ = 0;
};

}  // namespace polyrail::test
