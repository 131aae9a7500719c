// How failures reach the caller. UCX's statuses say little, so the log names the cause.
#pragma once

#include <polyrail/status.h>
#include <ucp/api/ucp.h>

#include <cstdint>
#include <exception>
#include <string_view>
#include <type_traits>

namespace polyrail::ucp {

ucs_status_t ucs_status_of(Status status) noexcept;

// Follows POLYRAIL_LOG, once a context has read that.
void silence_complaints(bool silent) noexcept;
// Logs why a call has failed, unless it has often done so before, and returns `status`.
[[gnu::cold]] ucs_status_t complain(ucs_status_t status, std::string_view call,
                                    std::string_view why) noexcept;
[[gnu::cold]] ucs_status_t complain(std::string_view call, const std::exception& error) noexcept;

inline ucs_status_ptr_t pointer_of(ucs_status_t status) noexcept {
  return reinterpret_cast<ucs_status_ptr_t>(static_cast<std::intptr_t>(status));
}

// Runs a call that gives a status or a request, and turns an exception into its failure.
template <typename Body>
[[gnu::always_inline]] inline auto guarded(std::string_view call, Body body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    if constexpr (std::is_same_v<decltype(body()), ucs_status_t>) {
      return complain(call, error);
    } else {
      return pointer_of(complain(call, error));
    }
  }
}

}  // namespace polyrail::ucp
