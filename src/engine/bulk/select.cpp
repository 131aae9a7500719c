#include "engine/bulk/select.h"

#include <algorithm>

namespace polyrail::engine {

bool fall_back(Engine& engine, Channel& channel, std::string_view what) {
  // Where strict mode would fail the operation, it matters each time whether the peer has gone.
  const bool told = !engine.options.strict && std::ranges::count(engine.told_of, what) != 0;
  return fall_back_as(engine, channel, channel.stream.traffic->name, what,
                      told ? std::string() : channel.stream.primary->direct->why_refused());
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
