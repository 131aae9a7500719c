#include <polyrail/address.h>

#include "wire/address_info.h"
#include "wire/mix_up.h"

namespace polyrail {

Address Address::from_bytes(std::span<const std::byte> bytes) {
  wire::refuse_mix_up(bytes, wire::Token::address);
  wire::decode(bytes);
  return Address(bytes);
}

Address Address::from_text(std::string_view text) {
  wire::refuse_mix_up(std::as_bytes(std::span(text)), wire::Token::address_text);
  return from_bytes(wire::from_text(text));
}

std::string Address::text() const { return wire::to_text(bytes_); }

std::array<std::byte, Address::compact_bytes> Address::compact() const {
  return wire::encode_compact(wire::decode(bytes_));
}

}  // namespace polyrail
