// An endpoint's name, as libfabric's calls carry it: the compact form of its address.
#pragma once

#include <polyrail/address.h>
#include <polyrail/status.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

namespace polyrail::fi {

using Name = std::array<std::byte, Address::compact_bytes>;

// Throws Error if the bytes are damaged.
inline Address address_at(const void* name) {
  return Address::from_bytes({static_cast<const std::byte*>(name), sizeof(Name)});
}

inline Name name_from_text(const char* node, const char* service) {
  if (node == nullptr || service != nullptr) {
    throw Error(Status::invalid_argument,
                "a host and a port cannot name a peer, since they lack its secret: exchange the "
                "results of fi_getname(), or give the text of fi_av_straddr() as the node alone");
  }
  return Address::from_text(node).compact();
}

// Copies as much as fits, and puts the whole size in `size`. Returns whether all did fit.
inline bool copy_name(const Name& name, void* to, std::size_t& size) noexcept {
  const std::size_t room = to != nullptr ? std::min(size, sizeof name) : 0;
  if (room != 0) std::memcpy(to, name.data(), room);
  size = sizeof name;
  return room == sizeof name;
}

}  // namespace polyrail::fi
