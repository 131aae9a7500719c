// An endpoint's name, as libfabric's calls carry it: the compact form of its address, or the
// address of a datagram endpoint.
#pragma once

#include <polyrail/address.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <random>
#include <string>

namespace polyrail::fi {

using Name = std::array<std::byte, Address::compact_bytes>;

inline const Name& name_at(const void* bytes) noexcept { return *static_cast<const Name*>(bytes); }

// The source address that fi_getinfo() gives, before there is any endpoint. To each endpoint it
// means itself. It is random, so that another process takes it for damaged and not for its own.
inline const Name& own_name() {
  static const Name name = [] {
    std::random_device source;
    Name chosen{};
    std::ranges::generate(chosen, [&] { return static_cast<std::byte>(source()); });
    return chosen;
  }();
  return name;
}

// All three throw Error if the name is damaged, or belongs to the other type of endpoint.
void check_name(const Name& name, fi_ep_type type);
Name name_from_text(const char* node, const char* service, fi_ep_type type);
std::string text_of_name(const Name& name, fi_ep_type type);

// Copies as much as fits, and puts the whole size in `size`. Returns whether all did fit.
inline bool copy_name(const Name& name, void* to, std::size_t& size) noexcept {
  const std::size_t room = to != nullptr ? std::min(size, sizeof name) : 0;
  if (room != 0) std::memcpy(to, name.data(), room);
  size = sizeof name;
  return room == sizeof name;
}

}  // namespace polyrail::fi
