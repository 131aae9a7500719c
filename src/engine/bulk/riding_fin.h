// On a network, a FIN by itself costs as much as a message of some tens of kilobytes. So where the
// application has been replying at once, the FIN waits for its next call, or else for the service
// thread.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Notes that a receive has ended, and that its FIN is queued.
void await_reply(Engine& engine, Channel& channel) noexcept;
// Notes that a payload is being pushed, with which a FIN could have ridden.
void note_reply(const Engine& engine, Channel& channel) noexcept;
// Comes once in each turn of the channel, and says what becomes of the control frames.
Reply::Fin advance_fin(Channel& channel) noexcept;

}  // namespace polyrail::engine
