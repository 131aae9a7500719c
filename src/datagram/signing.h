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
  // It takes as long for a near miss as for a far one.
  [[nodiscard]] bool has_signed(ConstBytes packet) const noexcept;

 private:
  [[nodiscard]] wire::DatagramProof proof_of(ConstBytes packet) const noexcept;

  std::array<unsigned char, 16> key_{};
};

}  // namespace polyrail::datagram
