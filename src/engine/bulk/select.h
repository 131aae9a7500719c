// Chooses how a transfer travels, by what each way costs, and deals with a way that is refused.
#pragma once

#include <string_view>

#include "engine/core/engine.h"

namespace polyrail::engine {

// What the choice depends on, for a transfer between host memory on both sides.
struct TransferShape {
  enum class Kind : std::uint8_t { message, copy, atomic };

  Kind kind{};
  std::uint64_t bytes = 0;
  std::uint64_t pieces = 1;
  bool migrates = false;  // The caller knows that it is managed memory.
  // A message has our buffer, and what the peer would do to it.
  const std::byte* buffer = nullptr;
  Access access = Access::read;
  // The other kinds have a region of the peer's. Either of these is null while it is not known.
  const memory::RegionDescriptor* region = nullptr;
  const rail::Window* window = nullptr;
};

// Why a transfer takes no quicker way.
enum class Reason : std::uint8_t {
  none,           // The link has no quicker way.
  we_decline,     // A setting of ours rules direct copies out.
  peer_declines,  // So does a setting of the peer's.
  migrates,       // Nothing pins managed memory.
  needs_target,   // Only the target's engine can do it.
  ring_is_cheaper,
  knem_is_dearer,
  no_method,   // Nothing that we know of reaches the memory.
  not_mapped,  // The kernel copies it directly.
  measured,    // The same, except while the ring measures faster.
};

struct Route {
  rail::Method method = rail::Method::none;  // With none, it goes through the link's own buffers.
  Reason reason = Reason::none;
  bool fallback = false;             // A quicker way was refused.
  rail::DirectPath* path = nullptr;  // null if a direct copy is out of the question
};

// Transfers and Endpoint::path() both choose here. The channel has a link.
Route select(const Channel& channel, const TransferShape& shape);

// Counts a fall-back on a link with a direct path, and logs the first for `what`. False if strict
// mode forbids it.
bool fall_back(Engine& engine, Channel& channel, std::string_view what);
// Does the same for any rail and reason. `what` is a literal.
bool fall_back_as(Engine& engine, Channel& channel, std::string_view rail, std::string_view what,
                  std::string_view why);

}  // namespace polyrail::engine
