// Chooses how a transfer travels, by what each way costs, and deals with a way that is refused.
#pragma once

#include <string_view>

#include "engine/core/engine.h"

namespace polyrail::engine {

struct Route {
  rail::Method method = rail::Method::none;  // none: through the link's own buffers
  bool fallback = false;                     // a quicker way was refused
};

// Copying through the link, against registering and then copying directly.
inline Route weigh(const rail::Link& link, const rail::Terms& terms, std::uint64_t bytes,
                   std::uint64_t pieces) noexcept {
  const rail::Reach& reach = terms.reach;
  const double copying = link.traits.copying.of(bytes, pieces);
  const double direct = terms.registration.of(bytes) + reach.cost.of(bytes, pieces);
  const bool worth = reach.method != rail::Method::none && (reach.forced || direct <= copying);
  const bool missed = reach.forced || reach.forgone.of(bytes, pieces) < (worth ? direct : copying);
  return {.method = worth ? reach.method : rail::Method::none, .fallback = reach.refused && missed};
}

// Counts a fall-back on a link with a direct path, and logs the first for `what`. False if strict
// mode forbids it.
bool fall_back(Engine& engine, Channel& channel, std::string_view what);
// The same for any rail and reason. `what` is a literal.
bool fall_back_as(Engine& engine, Channel& channel, std::string_view rail, std::string_view what,
                  std::string_view why);

}  // namespace polyrail::engine
