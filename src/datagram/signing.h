// Proves that a datagram's sender knows the receiver's secret, without showing the secret.
#pragma once

#include <array>

#include "wire/datagram.h"

namespace polyrail::datagram {

class SigningKey {
 public:
  SigningKey() = default;
  explicit SigningKey(const wire::Secret& receivers) noexcept;

  // A packet is a header and its payload. This fills in the header's proof.
  void sign(Bytes packet) const noexcept;
  // Checks the packet's proof, in a time that does not show how near a wrong one is.
  [[nodiscard]] bool has_signed(ConstBytes packet) const noexcept;

 private:
  [[nodiscard]] wire::DatagramProof proof_of(ConstBytes packet) const noexcept;

  std::array<unsigned char, 16> key_{};
};

}  // namespace polyrail::datagram
