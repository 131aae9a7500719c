// What a process that ran polyrail 0.1.0 wrote. Users may have stored the like, so never edit it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "wire/address_info.h"

namespace polyrail::stored {

// Of a host with the IP address 192.0.2.1.
inline constexpr std::string_view address =
    "01077392249153ffbe30ec11d00e62e219bd9eb69e758c893d1fa0b10106c0000201180265b5d842";
inline constexpr std::string_view compact_address =
    "01877392249153ffbe30ec11d00e62e219bd9eb69e758c893d1fa0b1c0000201000000000000000000000000"
    "00000000000000000000000000000000347db101";
inline constexpr std::string_view datagram_address =
    "41319805f9d32895a13d644d91c501ae975f068c4e1b1ee1644f3d1fc0000201000000000000000000000000"
    "00000000000000000000000000000000d9b48f53";
// Two buffers from allocate(), by address.
inline constexpr std::string_view key =
    "81190200000000000700000000000000b2419c457008690e00f02fcd267f0000001000000000000001012000"
    "f02fcd267f00000020000000000000000000020000000000000000000000009c0f30cd267f00006400000000"
    "00000001012000f02fcd267f000000200000000000000000000200000000000000000000000089961563";
inline constexpr std::string_view gpu_key =
    "81030100ffffffff0800000000000000b3419c457008690e0000000000200000001000000000000001032000"
    "00000000200000001000000000000002000000000000000100000000000000ab2d5a53";

inline std::string text_of(std::string_view digits) { return "polyrail:" + std::string(digits); }
inline std::vector<std::byte> bytes_of(std::string_view digits) {
  return wire::from_text(text_of(digits));
}

}  // namespace polyrail::stored
