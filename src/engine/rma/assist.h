// A target taking its share of a peer's direct transfer, while its application has nothing better
// to do. It may decline or stop at any time, and owes no answer.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

void on_invitation(Engine& engine, Channel& channel, const wire::Invitation& invitation,
                   ConstBytes tail);
// Copies at most one piece.
rail::Step advance_assist(Engine& engine, Op& op) noexcept;
void end_assist(Engine& engine, Op& op) noexcept;

}  // namespace polyrail::engine
