// What the tests of puts and gets share.
#pragma once

#include "ucp/rig.h"

namespace polyrail::test {

// A pair whose near node can reach memory of the far one.
struct Window : Pair {
  explicit Window(std::size_t size, unsigned protection = 0, const NodeOptions& options = {})
      : Pair(options), memory(size), mapping(far, memory, protection) {}

  ucs_status_ptr_t put(std::span<const std::byte> bytes, std::size_t at, const With& with = {}) {
    return ucp_put_nbx(ep, bytes.data(), bytes.size(), mapping.at(at), key.handle, with);
  }
  ucs_status_ptr_t get(std::span<std::byte> bytes, std::size_t at, const With& with = {}) {
    return ucp_get_nbx(ep, bytes.data(), bytes.size(), mapping.at(at), key.handle, with);
  }
  // The operation fails, or else the flush behind it does.
  bool fails(ucs_status_ptr_t request) {
    void* const flushing = ucp_ep_flush_nbx(ep, With());
    const ucs_status_t status = finish(request);
    return finish(flushing) != UCS_OK || status != UCS_OK;
  }
  template <typename Word>
  Word word(std::size_t at) const {
    Word value = 0;
    std::memcpy(&value, &memory[at], sizeof value);
    return value;
  }

  Buffer memory;
  Mapping mapping;
  Key key{ep, mapping.key()};
};

inline const With gathered = With().attribute(UCP_OP_ATTR_FLAG_MULTI_SEND);

// NIXL posts each page with a call of its own, and frees all the requests but the last.
struct Pages {
  void add(ucs_status_ptr_t request) {
    ASSERT_FALSE(UCS_PTR_IS_ERR(request));
    if (request == nullptr) return;
    if (last != nullptr) ucp_request_free(last);
    last = request;
  }

  void* last = nullptr;
};

}  // namespace polyrail::test
