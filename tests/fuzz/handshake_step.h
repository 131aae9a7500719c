// One frame of the handshake, in parts that a fuzz target can change before they are sealed.
#pragma once

#include "fuzz/fuzz.h"
#include "wire/greeting.h"

namespace polyrail::fuzz {

struct HandshakeStep {
  wire::Type type{};
  wire::Greeting greeting{};  // of a hello, a challenge or a refusal

  // The rest is of a response or a welcome.
  wire::AddressInfo dialled{};
  wire::Nonce of_hello{};
  wire::Nonce of_challenge{};
  wire::Terms terms{};
  Buffer address{};

  [[nodiscard]] bool is_sealed() const {
    return type == wire::Type::response || type == wire::Type::welcome;
  }
  [[nodiscard]] wire::LinkKey key() const {
    return wire::link_key(dialled, of_hello, of_challenge);
  }
};

inline Buffer frame_of(const HandshakeStep& step) {
  Buffer frame = bytes_of(wire::Header{.type = step.type});
  append_bytes(frame, step.is_sealed()
                          ? wire::seal_terms(step.key(), step.type, step.terms, step.address)
                          : bytes_of(step.greeting));
  return frame;
}

inline constexpr std::size_t greeting_bytes = sizeof(wire::Header) + sizeof(wire::Greeting);

inline wire::Greeting greeting_in(ConstBytes frame) {
  return frame.size() >= greeting_bytes ? load<wire::Greeting>(&frame[sizeof(wire::Header)])
                                        : wire::Greeting{};
}

}  // namespace polyrail::fuzz
