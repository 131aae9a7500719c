// The names of statuses and events.
#include <polyrail/insight.h>
#include <polyrail/status.h>

namespace polyrail {

const char* to_string(Status status) noexcept {
  // No default, so that the compiler points here when a status is added.
  switch (status) {
    case Status::ok:
      return "ok";
    case Status::busy:
      return "busy";
    case Status::timed_out:
      return "timed_out";
    case Status::truncated:
      return "truncated";
    case Status::cancelled:
      return "cancelled";
    case Status::withdrawn:
      return "withdrawn";
    case Status::too_late:
      return "too_late";
    case Status::unfenced:
      return "unfenced";
    case Status::not_found:
      return "not_found";
    case Status::unknown_peer:
      return "unknown_peer";
    case Status::peer_dead:
      return "peer_dead";
    case Status::peer_closed:
      return "peer_closed";
    case Status::peer_unreachable:
      return "peer_unreachable";
    case Status::peer_reset:
      return "peer_reset";
    case Status::refused:
      return "refused";
    case Status::incompatible:
      return "incompatible";
    case Status::protocol_error:
      return "protocol_error";
    case Status::invalid_argument:
      return "invalid_argument";
    case Status::unsupported:
      return "unsupported";
    case Status::out_of_resources:
      return "out_of_resources";
    case Status::closed:
      return "closed";
    case Status::forked:
      return "forked";
    case Status::damaged_key:
      return "damaged_key";
    case Status::foreign_key:
      return "foreign_key";
    case Status::revoked:
      return "revoked";
    case Status::stale_key:
      return "stale_key";
    case Status::unknown_region:
      return "unknown_region";
    case Status::access_denied:
      return "access_denied";
    case Status::out_of_bounds:
      return "out_of_bounds";
    case Status::misaligned:
      return "misaligned";
    case Status::slow_path:
      return "slow_path";
    case Status::bad_address:
      return "bad_address";
    case Status::device_error:
      return "device_error";
    case Status::stream_capturing:
      return "stream_capturing";
  }
  return "unknown";
}

const char* to_string(EventKind kind) noexcept {
  switch (kind) {
    case EventKind::link_up:
      return "link_up";
    case EventKind::link_suspect:
      return "link_suspect";
    case EventKind::link_down:
      return "link_down";
    case EventKind::peer_up:
      return "peer_up";
    case EventKind::peer_down:
      return "peer_down";
  }
  return "unknown";
}

}  // namespace polyrail
