// The engine's side of a link, with a part for each layer.
#pragma once

#include "engine/bulk/state.h"
#include "engine/stream/state.h"
#include "engine/wireup/state.h"

namespace polyrail::engine {

struct LinkState final : rail::Attachment, Hook<Owned> {
  enum class Stage : std::uint8_t {
    stranger,       // accepted; awaits a hello, and then a response
    dialling_back,  // dialled only to see whether it opens
    opening,        // dialled; awaits the rail
    greeting,       // sent a hello; awaits the challenge, and then the welcome
    welcomed,       // sent a welcome; awaits any frame, lest ours overtake the welcome
    up,
    closed,
  };

  rail::Link* link = nullptr;
  Channel* channel = nullptr;
  Stage stage = Stage::stranger;
  bool control = false;  // the link carries no payload
  bool suspect = false;
  std::uint32_t lane = 0;
  Time trusted_from{};  // when the link may carry numbered frames, if there is a choice

  StreamLink stream;
  BulkLink bulk;
  WireupLink wireup;
};

inline LinkState& state_of(rail::Link& link) noexcept {
  // NOLINTNEXTLINE(*-static-cast-downcast): only the engine attaches anything
  return static_cast<LinkState&>(*link.attachment);
}

inline bool carries_payload(const LinkState& link_state) noexcept {
  return link_state.stage == LinkState::Stage::up && !link_state.control;
}

inline bool is_healthy(const LinkState& link_state) noexcept {
  return carries_payload(link_state) && !link_state.suspect;
}

inline rail::Role role_of(const LinkState& link_state) noexcept {
  return rail::role_of(link_state.lane);
}

// Whether the link is a pair that works, or whose far end may be up already.
inline bool is_working_pair(const LinkState& link_state) noexcept {
  return role_of(link_state) == rail::Role::pair &&
         link_state.stage >= LinkState::Stage::welcomed && !link_state.suspect;
}

}  // namespace polyrail::engine
