#include "datagram/signing.h"

#include <sodium.h>

#include <algorithm>
#include <string_view>

#include "base/bytes.h"

namespace polyrail::datagram {
namespace {

constexpr std::size_t proof_at = offsetof(wire::DatagramHeader, proof);
constexpr std::size_t signed_from = offsetof(wire::DatagramHeader, sender);

const unsigned char* characters_of(ConstBytes bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

// None of these functions of libsodium's needs sodium_init(), which can abort the process.
SigningKey::SigningKey(const wire::Secret& receivers) noexcept {
  static_assert(sizeof key_ == crypto_shorthash_siphashx24_KEYBYTES);
  constexpr std::string_view purpose = "polyrail datagram";
  std::array<std::byte, purpose.size() + sizeof receivers> input{};
  store(std::ranges::copy(std::as_bytes(std::span(purpose)), input.data()).out, receivers);
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), characters_of(input), input.size());
  std::copy_n(digest.begin(), key_.size(), key_.begin());
}

wire::DatagramProof SigningKey::proof_of(ConstBytes packet) const noexcept {
  const ConstBytes covered = packet.subspan(signed_from);
  std::array<unsigned char, crypto_shorthash_siphashx24_BYTES> hash{};
  crypto_shorthash_siphashx24(hash.data(), characters_of(covered), covered.size(), key_.data());
  return load<wire::DatagramProof>(std::as_bytes(std::span(hash)).data());
}

void SigningKey::sign(Bytes packet) const noexcept { store(&packet[proof_at], proof_of(packet)); }

bool SigningKey::has_signed(ConstBytes packet) const noexcept {
  const wire::DatagramProof proof = proof_of(packet);
  return sodium_memcmp(proof.data(), &packet[proof_at], proof.size()) == 0;
}

}  // namespace polyrail::datagram
