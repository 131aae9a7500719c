#include "wire/greeting.h"

#include <sodium.h>

#include <algorithm>
#include <string_view>

namespace polyrail::wire {
namespace {

static_assert(seal_bytes == crypto_aead_chacha20poly1305_ietf_ABYTES &&
              sizeof(LinkKey) == crypto_aead_chacha20poly1305_ietf_KEYBYTES);
static_assert(sizeof(LinkKey) == crypto_auth_hmacsha256_BYTES);

const unsigned char* as_chars(const std::byte* bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes);
}
unsigned char* as_chars(std::byte* bytes) noexcept {
  return reinterpret_cast<unsigned char*>(bytes);
}

LinkKey hmac(ConstBytes key, std::initializer_list<ConstBytes> parts) noexcept {
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, as_chars(key.data()), key.size());
  for (const ConstBytes part : parts)
    crypto_auth_hmacsha256_update(&state, as_chars(part.data()), part.size());
  LinkKey digest{};
  crypto_auth_hmacsha256_final(&state, as_chars(digest.data()));
  return digest;
}

// A key seals one frame of each type, so the type can stand for the cipher's nonce.
std::array<unsigned char, crypto_aead_chacha20poly1305_ietf_NPUBBYTES> cipher_nonce(Type type) {
  return {static_cast<unsigned char>(type)};
}

}  // namespace

Nonce make_nonce(const NonceSeed& seed, std::uint64_t number) noexcept {
  return load<Nonce>(hmac(seed, {std::as_bytes(std::span(&number, 1))}).data());
}

LinkKey link_key(const AddressInfo& dialled, const Nonce& of_hello,
                 const Nonce& of_challenge) noexcept {
  constexpr std::string_view purpose = "polyrail link 2";
  return hmac(dialled.secret,
              {std::as_bytes(std::span(purpose)), std::as_bytes(std::span(&dialled.identity, 1)),
               of_hello, of_challenge});
}

std::vector<std::byte> seal_terms(const LinkKey& key, Type type, const Terms& terms,
                                  ConstBytes address) {
  const std::size_t length = sizeof terms + address.size();
  std::vector<std::byte> body(length + seal_bytes);
  std::ranges::copy(address, store(body.data(), terms));
  crypto_aead_chacha20poly1305_ietf_encrypt(as_chars(body.data()), nullptr, as_chars(body.data()),
                                            length, nullptr, 0, nullptr, cipher_nonce(type).data(),
                                            as_chars(key.data()));
  return body;
}

std::optional<Unsealed> unseal_terms(const LinkKey& key, Type type, ConstBytes body) {
  if (body.size() < sizeof(Terms) + seal_bytes || body.size() > max_sealed_bytes)
    return std::nullopt;
  // The peer may still be able to change the frame, so a copy is checked and read.
  std::vector<std::byte> text(body.begin(), body.end());
  if (crypto_aead_chacha20poly1305_ietf_decrypt(
          as_chars(text.data()), nullptr, nullptr, as_chars(text.data()), text.size(), nullptr, 0,
          cipher_nonce(type).data(), as_chars(key.data())) != 0) {
    return std::nullopt;
  }
  return Unsealed{.terms = load<Terms>(text.data()),
                  .address = {text.begin() + sizeof(Terms), text.end() - seal_bytes}};
}

}  // namespace polyrail::wire
