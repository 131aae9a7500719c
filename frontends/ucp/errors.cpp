#include "errors.h"

#include <atomic>

#include "base/log.h"

namespace polyrail::ucp {
namespace {

// A program that repeats a failing call would otherwise fill its log.
constexpr int most_complaints = 100;
// Neither orders anything else, so both are relaxed.
std::atomic<bool> is_silent{false};
std::atomic<std::int64_t> complaints{0};

}  // namespace

// NIXL takes the statuses for a reset, a timeout and no connection to mean that its peer has gone.
ucs_status_t ucs_status_of(Status status) noexcept {
  switch (status) {
    case Status::ok:
      return UCS_OK;
    case Status::busy:
      return UCS_ERR_EXCEEDS_LIMIT;
    case Status::truncated:
      return UCS_ERR_MESSAGE_TRUNCATED;
    case Status::cancelled:
      return UCS_ERR_CANCELED;
    case Status::withdrawn:
    case Status::peer_dead:
    case Status::peer_closed:
    case Status::peer_reset:
    case Status::protocol_error:
      return UCS_ERR_CONNECTION_RESET;
    case Status::peer_unreachable:
      return UCS_ERR_ENDPOINT_TIMEOUT;
    case Status::unknown_peer:
    case Status::closed:
    case Status::forked:
      return UCS_ERR_NOT_CONNECTED;
    case Status::refused:
      return UCS_ERR_REJECTED;
    case Status::incompatible:
    case Status::slow_path:
      return UCS_ERR_UNREACHABLE;
    case Status::not_found:
    case Status::invalid_argument:
    case Status::damaged_key:
    case Status::foreign_key:
    case Status::misaligned:
      return UCS_ERR_INVALID_PARAM;
    case Status::revoked:
    case Status::stale_key:
    case Status::unknown_region:
    case Status::access_denied:
    case Status::out_of_bounds:
    case Status::bad_address:
      return UCS_ERR_INVALID_ADDR;
    case Status::unsupported:
      return UCS_ERR_UNSUPPORTED;
    case Status::out_of_resources:
      return UCS_ERR_NO_MEMORY;
    default:
      return UCS_ERR_IO_ERROR;
  }
}

void silence_complaints(bool silent) noexcept {
  is_silent.store(silent, std::memory_order_relaxed);
}

[[gnu::noinline]] ucs_status_t complain(ucs_status_t status, std::string_view call,
                                        std::string_view why) noexcept {
  if (is_silent.load(std::memory_order_relaxed)) return status;
  const std::int64_t count = complaints.fetch_add(1, std::memory_order_relaxed) + 1;
  if (count <= most_complaints) {
    Log(LogLevel::error)
        .write(LogLevel::error, "{}: {}{}", call, why,
               count == most_complaints ? ". Further UCP errors are not logged" : "");
  }
  return status;
}

[[gnu::noinline]] ucs_status_t complain(std::string_view call,
                                        const std::exception& error) noexcept {
  const auto* const ours = dynamic_cast<const Error*>(&error);
  return complain(ours != nullptr ? ucs_status_of(ours->status()) : UCS_ERR_NO_MEMORY, call,
                  error.what());
}

}  // namespace polyrail::ucp
