// Names a peer to people: in the log, in events, and in the cause of its failure.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "engine/core/peers.h"

namespace polyrail::engine {

// Formats as "peer 2 (rank 3, host node7, pid 4242)", or as "peer 2" before the first handshake.
// Making one cannot fail, so it suits the log lines of code that must not throw.
struct PeerName {
  const PeerRecord* record;
};

// Puts the peer's rank, host and pid before `text`, as far as they are known.
std::string with_origin(const PeerRecord& record, std::string_view text);
// Gives the same with the cause of the peer's failure, if it has failed.
inline std::string detail_of(const PeerRecord& record) {
  return with_origin(record, record.detail ? *record.detail : std::string_view());
}

}  // namespace polyrail::engine

template <>
struct fmt::formatter<polyrail::engine::PeerName> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static format_context::iterator format(polyrail::engine::PeerName name, format_context& context);
};
