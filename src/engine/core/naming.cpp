#include "engine/core/naming.h"

namespace polyrail::engine {

std::string with_origin(const PeerRecord& record, std::string_view text) {
  std::string result = record.origin ? wire::to_string(*record.origin) : std::string();
  if (!result.empty() && !text.empty()) result += ": ";
  return result += text;
}

}  // namespace polyrail::engine

fmt::format_context::iterator fmt::formatter<polyrail::engine::PeerName>::format(
    polyrail::engine::PeerName name, format_context& context) {
  const std::string origin = with_origin(*name.record, {});
  const std::uint32_t index = name.record->handle.index;
  return origin.empty() ? fmt::format_to(context.out(), "peer {}", index)
                        : fmt::format_to(context.out(), "peer {} ({})", index, origin);
}
