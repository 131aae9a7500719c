#include "engine/routing.h"

#include <algorithm>

namespace polyrail::engine {
namespace {

// Whether only its owner's engine may touch the region. A direct copy would pin managed memory, and
// a misaligned value is atomic only under a lock in its owner's process.
bool needs_its_owner(const memory::Shape& shape, wire::Verb verb) noexcept {
  return shape.on_gpu || shape.key.migrates ||
         (verb == wire::Verb::atomic && shape.key.unaligned_atomics);
}

}  // namespace

Route route_for(const Channel& channel, const Import& import, wire::Verb verb, std::uint64_t bytes,
                std::uint64_t pieces) noexcept {
  const rail::DirectPath* const path = channel.primary->direct();
  if (path == nullptr || path->peer_declines() ||
      (import.shape && needs_its_owner(*import.shape, verb)))
    return {};
  const rail::Reach reach = import.window ? import.window->reach() : path->reach_without_window();
  if (verb != wire::Verb::atomic) return weigh(*channel.primary, {.reach = reach}, bytes, pieces);
  // Only a CPU can apply one.
  if (reach.method == rail::Method::mapped) return {.method = reach.method};
  const auto allocated = [](const wire::Place& place) {
    return std::ranges::count(place.rails, wire::rail_key::store, &wire::RailKey::kind) != 0;
  };
  return {.fallback = import.shape && std::ranges::all_of(import.shape->key.places, allocated)};
}

bool fall_back(Engine& engine, Channel& channel, std::string_view what) {
  // Where strict mode would fail the operation, it matters each time whether the peer has gone.
  const bool told = !engine.options.strict && std::ranges::count(engine.told_of, what) != 0;
  return fall_back_as(engine, channel, channel.traffic->name, what,
                      told ? std::string() : channel.primary->direct()->why_refused());
}

bool fall_back_as(Engine& engine, Channel& channel, std::string_view rail, std::string_view what,
                  std::string_view why) {
  ++channel.fallbacks;
  if (why.empty()) return true;  // the peer has gone, and the operation is about to fail for that
  if (std::ranges::count(engine.told_of, what) != 0) return !engine.options.strict;
  engine.told_of.push_back(what);
  engine.log.write(LogLevel::warn, "{}: {} {}, as {}", rail, what,
                   engine.options.strict ? "fail in strict mode" : "fall back to a slower path",
                   why);
  return !engine.options.strict;
}

}  // namespace polyrail::engine
