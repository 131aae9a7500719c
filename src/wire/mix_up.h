// Says what a caller has given us, where that is sound but of another kind than the one wanted.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>

namespace polyrail::wire {

// What an application carries from one process to another.
enum class Token : std::uint8_t { address, datagram_address, key, address_text };

// Throws Error if `given` is another kind of token, or the hexadecimal digits of any.
void refuse_mix_up(ConstBytes given, Token wanted);

}  // namespace polyrail::wire
