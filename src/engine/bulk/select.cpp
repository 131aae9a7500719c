#include "engine/bulk/select.h"

#include <algorithm>

namespace polyrail::engine {
namespace {

using rail::Method;

// Weighs copying through the link against registering and then copying directly.
Route weigh(const rail::Link& link, const rail::Terms& terms, const TransferShape& shape) noexcept {
  const rail::Reach& reach = terms.reach;
  const double copying = link.traits.copying.of(shape.bytes, shape.pieces);
  const double direct =
      terms.registration.of(shape.bytes) + reach.cost.of(shape.bytes, shape.pieces);
  const bool worth = reach.method != Method::none && (reach.forced || direct <= copying);
  const bool missed =
      reach.forced || reach.forgone.of(shape.bytes, shape.pieces) < (worth ? direct : copying);
  return {.method = worth ? reach.method : Method::none,
          .reason = Reason::ring_is_cheaper,
          .fallback = reach.refused && missed};
}

// Between attach and the ring the receiver chooses, by measuring both. A message that is an RTS
// only for want of credit is too small to gain.
Route select_for_message(const Channel& channel, rail::DirectPath& path,
                         const TransferShape& shape) {
  if (shape.bytes <= channel.stream.eager_limit || shape.pieces > 1)
    return {.reason = Reason::ring_is_cheaper};
  const rail::Terms terms = path.terms({shape.buffer, shape.bytes}, shape.access);
  if (terms.migrates) return {.reason = Reason::migrates};
  Route route{
      .method = terms.reach.method, .reason = Reason::no_method, .fallback = terms.reach.refused};
  if (route.method == Method::knem) {
    route = weigh(*channel.stream.primary, terms, shape);
    route.reason = Reason::knem_is_dearer;
  } else if (route.method == Method::attach && !terms.reach.forced) {
    route.reason = Reason::measured;
  }
  route.path = &path;
  return route;
}

// Only a CPU can apply an atomic, and a misaligned value is atomic only under a lock in its owner's
// process.
Route select_for_region(const Channel& channel, rail::DirectPath& path,
                        const TransferShape& shape) {
  const memory::RegionDescriptor* const region = shape.region;
  const rail::Window* const window = shape.window;
  const bool atomic = shape.kind == TransferShape::Kind::atomic;
  if (region != nullptr && (region->on_gpu || (atomic && region->key.unaligned_atomics)))
    return {.reason = Reason::needs_target};
  const rail::Reach& reach = window != nullptr ? window->memory->reach : path.without_window;
  Route route{.method = Method::mapped};
  if (!atomic) {
    route = weigh(*channel.stream.primary, {.reach = reach}, shape);
    if (route.method == Method::attach && !reach.forced && !route.fallback)
      route.reason = Reason::measured;
  } else if (reach.method != Method::mapped) {
    route = {.reason = Reason::needs_target,
             .fallback = region != nullptr && region->is_allocated()};
  }
  route.path = &path;
  return route;
}

}  // namespace

Route select(const Channel& channel, const TransferShape& shape) {
  if (shape.migrates || (shape.region != nullptr && shape.region->key.migrates))
    return {.reason = Reason::migrates};
  rail::DirectPath* const path = channel.stream.primary->direct;
  if (path == nullptr)
    return {.reason = channel.stream.rings != nullptr ? Reason::we_decline : Reason::none};
  if (channel.stream.primary->neighbour->declines()) return {.reason = Reason::peer_declines};
  Route route = shape.kind != TransferShape::Kind::message
                    ? select_for_region(channel, *path, shape)
                    : select_for_message(channel, *path, shape);
  if (route.method != Method::none && route.reason != Reason::measured)
    route.reason = route.method == Method::mapped ? Reason::none : Reason::not_mapped;
  return route;
}

[[gnu::noinline]] bool fall_back(Engine& engine, Channel& channel, std::string_view what) {
  // Where strict mode would fail the operation, it matters each time whether the peer has gone.
  const bool told = !engine.options.strict && engine.told_of.has(what);
  return fall_back_as(engine, channel, channel.stream.traffic->name, what,
                      told ? std::string() : channel.stream.primary->direct->why_refused());
}

bool fall_back_as(Engine& engine, Channel& channel, std::string_view rail, std::string_view what,
                  std::string_view why) {
  ++channel.fallbacks;
  if (why.empty()) return true;  // the peer has gone, and the operation is about to fail for that
  if (!engine.told_of.is_new(what)) return !engine.options.strict;
  engine.log.write(LogLevel::warn, "{}: {} {}, as {}", rail, what,
                   engine.options.strict ? "fail in strict mode" : "fall back to a slower path",
                   why);
  return !engine.options.strict;
}

}  // namespace polyrail::engine
