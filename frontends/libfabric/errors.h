// How a failure reaches the C caller: as a negative error number, with its reason in libfabric's
// log.
#pragma once

#include <polyrail/status.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace polyrail::fi {

extern fi_provider provider;

// Gives libfabric's number for a status. It is positive, as in an error entry.
int error_number(Status status) noexcept;
// Does the same for the failure of an operation. In a job, the first death is held back a moment.
int error_to_report(Status status) noexcept;

// Logs the reason, and gives what the call is to return.
[[gnu::cold]] int refuse(int error, const char* reason, fi_log_level level = FI_LOG_WARN) noexcept;
[[gnu::cold]] int refuse(Status status) noexcept;

// Thrown by set-up calls, for guarded() to catch.
class Refusal : public std::runtime_error {
 public:
  Refusal(int error, const std::string& reason) : std::runtime_error(reason), error_(error) {}
  [[nodiscard]] int error() const noexcept { return error_; }

 private:
  int error_;
};

inline void require(bool holds, int error, const char* otherwise) {
  if (!holds) throw Refusal(error, otherwise);
}

void require_known_flags(std::uint64_t flags, std::uint64_t known);
[[gnu::cold]] int refuse_flags(std::uint64_t unknown) noexcept;

// Logs the exception that is being handled, and gives what the call is to return.
[[gnu::cold]] int refuse_exception() noexcept;

// No exception may cross into C. A call that returns nothing gives 0 for its success.
template <typename Call, typename Result = std::invoke_result_t<Call>>
std::conditional_t<std::is_void_v<Result>, int, Result> guarded(Call call) noexcept {
  try {
    if constexpr (std::is_void_v<Result>) {
      call();
      return 0;
    } else {
      return call();
    }
  } catch (...) {
    return refuse_exception();
  }
}

// Converts to any entry of libfabric's tables: a call that we do not offer.
struct Absent {
  template <typename Result, typename... Arguments>
  using Call = Result (*)(Arguments...);

  template <typename Result, typename... Arguments>
  constexpr operator Call<Result, Arguments...>() const {  // NOLINT(*-explicit-*)
    return [](Arguments...) -> Result { return -FI_ENOSYS; };
  }
};

inline constexpr Absent absent{};

// Puts the name of a provider's error number, which is a Status, into `buffer` if there is one.
const char* describe_status(int status, char* buffer, std::size_t size) noexcept;

// An error entry has had a size for its data since version 1.5. If that is set, the buffer is the
// caller's.
void leave_no_error_data(auto& entry, std::uint32_t version) noexcept {
  const bool has_size = version >= FI_VERSION(1, 5);
  if (!has_size || entry.err_data_size == 0) entry.err_data = nullptr;
  if (has_size) entry.err_data_size = 0;
}

}  // namespace polyrail::fi
