#include "errors.h"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <new>

#include "job.h"
#include "os/launcher.h"

namespace polyrail::fi {

int error_number(Status status) noexcept {
  switch (status) {
    case Status::ok:
      return FI_SUCCESS;
    case Status::busy:
      return FI_EAGAIN;
    case Status::timed_out:
      return FI_ETIMEDOUT;
    case Status::truncated:
      return FI_ETRUNC;
    case Status::cancelled:
      return FI_ECANCELED;
    case Status::withdrawn:  // MPI would take FI_ECANCELED for the success of its own cancellation
      return FI_ECONNABORTED;
    case Status::not_found:
      return FI_ENOMSG;
    case Status::unknown_peer:
    case Status::invalid_argument:
    case Status::misaligned:
      return FI_EINVAL;
    case Status::peer_dead:
    case Status::peer_closed:
    case Status::peer_reset:
      return FI_ECONNRESET;
    case Status::peer_unreachable:
      return FI_EHOSTUNREACH;
    case Status::refused:
    case Status::incompatible:
      return FI_ECONNREFUSED;
    case Status::unsupported:
      return FI_EOPNOTSUPP;
    case Status::out_of_resources:
      return FI_ENOMEM;
    case Status::closed:
    case Status::forked:
      return FI_EOPBADSTATE;
    case Status::revoked:
    case Status::stale_key:
    case Status::unknown_region:
      return FI_ENOKEY;
    case Status::access_denied:
    case Status::out_of_bounds:
      return FI_EACCES;
    case Status::bad_address:
      return FI_EFAULT;
    case Status::slow_path:
      return FI_EPERM;
    default:
      return FI_EIO;
  }
}

int error_to_report(Status status) noexcept {
  if (status == Status::peer_dead && os::is_mpi_rank()) frontends::let_launcher_see_death();
  return error_number(status);
}

int refuse(int error, const char* reason, fi_log_level level) noexcept {
  if (fi_log_enabled(&provider, level, FI_LOG_CORE) != 0) {
    fi_log(&provider, level, FI_LOG_CORE, "refuse", 0, "%s: %s\n", fi_strerror(error), reason);
  }
  return -error;
}

int refuse(Status status) noexcept {
  return status == Status::busy ? -FI_EAGAIN : refuse(error_to_report(status), to_string(status));
}

namespace {

std::array<char, 64> describe_flags(std::uint64_t unknown) noexcept {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "this call does not take the flags 0x%" PRIx64, unknown);
  return text;
}

}  // namespace

void require_known_flags(std::uint64_t flags, std::uint64_t known) {
  if ((flags & ~known) != 0) throw Refusal(FI_EBADFLAGS, describe_flags(flags & ~known).data());
}

int refuse_flags(std::uint64_t unknown) noexcept {
  return refuse(FI_EBADFLAGS, describe_flags(unknown).data());
}

int refuse_exception() noexcept {
  try {
    throw;
  } catch (const Refusal& refusal) {
    // libfabric asks every provider, so hints that are meant for another are no cause for warning.
    const fi_log_level level = refusal.error() == FI_ENODATA ? FI_LOG_INFO : FI_LOG_WARN;
    return refuse(refusal.error(), refusal.what(), level);
  } catch (const Error& error) {
    return refuse(error_number(error.status()), error.what());
  } catch (const std::bad_alloc&) {
    return refuse(FI_ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    return refuse(FI_EOTHER, error.what());
  } catch (...) {
    return refuse(FI_EOTHER, "an unknown exception");
  }
}

const char* describe_status(int status, char* buffer, std::size_t size) noexcept {
  const char* const name = to_string(static_cast<Status>(status));
  if (buffer == nullptr || size == 0) return name;
  std::snprintf(buffer, size, "%s", name);
  return buffer;
}

}  // namespace polyrail::fi
