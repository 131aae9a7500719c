// The frames of the handshake, and the cryptography that seals them. See docs/protocol.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "wire/frame.h"
#include "wire/origin.h"

namespace polyrail::wire {

inline constexpr std::uint32_t magic = 0x4c49'5250;  // "PRIL"
inline constexpr std::uint16_t wire_version = 6;

using Nonce = std::array<std::byte, 16>;
using NonceSeed = std::array<std::byte, 32>;
using LinkKey = std::array<std::byte, 32>;

enum class Reason : std::uint32_t {
  none = 0,
  // A refusal gives these in clear, so anybody may have sent them.
  not_here = 1,
  wrong_secret = 2,
  other_version = 3,
  // A welcome gives these under seal.
  superseded = 4,
  forgotten = 5,
  closing = 6,
  full = 7,
};

// The body of a hello, a challenge or a refusal. Every version keeps its length and the places of
// its fields, so that two releases can tell each other that they differ.
struct Greeting {
  std::uint32_t magic = wire::magic;
  std::uint16_t version = wire_version;
  std::uint16_t version_again = wire_version;
  std::uint64_t reserved = 0;
  std::uint64_t target = 0;  // the identity that is being dialled
  std::array<std::byte, 12> reserved_more{};
  Reason reason = Reason::none;
  Nonce nonce{};
  std::array<std::byte, 16> reserved_last{};
};

namespace terms_flag {
inline constexpr std::uint32_t cuda_ipc = 0x01;  // the sender copies between GPUs
}  // namespace terms_flag

// What a response or a welcome holds under its seal. Unless a reason is given, the sender's full
// address follows.
struct Terms {
  std::uint64_t incarnation = 0;
  std::uint64_t known_incarnation = 0;  // the other side's, or 0
  std::uint64_t epoch = 0;
  std::int64_t clock = 0;  // the sender's, in nanoseconds
  std::uint32_t lane = 0;
  std::uint32_t credit = 0;  // units that the other side may use
  // What the sender still stored of the other side's earlier channels when it made this one.
  std::uint32_t credit_held = 0;
  std::uint32_t rts_held = 0;
  // These name the other side's last channel that was up, and say how many units of its messages
  // were not dropped.
  std::uint64_t last_incarnation = 0;
  std::uint32_t last_kept = 0;
  std::uint32_t flags = 0;
  Reason reason = Reason::none;
  std::uint32_t reserved = 0;
  Origin origin{};
};

static_assert(sizeof(Greeting) == 72 && sizeof(Terms) == 144);

inline constexpr std::size_t seal_bytes = 16;
inline constexpr std::size_t max_sealed_bytes = sizeof(Terms) + max_address_bytes + seal_bytes;

// Nonces of one seed cannot be told from random ones, and differ for each number.
Nonce make_nonce(const NonceSeed& seed, std::uint64_t number) noexcept;

// The key of one link. It takes the secret of the endpoint that was dialled, and a nonce of each
// side, so nothing that was recorded on another link opens with it.
LinkKey link_key(const AddressInfo& dialled, const Nonce& of_hello,
                 const Nonce& of_challenge) noexcept;

// The body of a response or a welcome.
std::vector<std::byte> seal_terms(const LinkKey& key, Type type, const Terms& terms,
                                  ConstBytes address);

struct Unsealed {
  Terms terms;
  std::vector<std::byte> address;
};

// Gives nothing unless the body was sealed with this key, for this type of frame.
std::optional<Unsealed> unseal_terms(const LinkKey& key, Type type, ConstBytes body);

// No real clock reads more, and sums of such times do not overflow.
constexpr bool is_possible_clock(std::int64_t reading) noexcept {
  return reading >= 0 && reading < std::int64_t{1} << 61U;
}

}  // namespace polyrail::wire
