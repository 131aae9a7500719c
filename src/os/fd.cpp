#include "os/fd.h"

#include <fmt/core.h>
#include <polyrail/status.h>
#include <sys/resource.h>

#include <system_error>

#include "os/system.h"

namespace polyrail::os {

std::size_t open_file_limit() noexcept {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

std::string describe_error(std::string_view what, int error) {
  std::string text = fmt::format("{}: {}", what, std::generic_category().message(error));
  if (error == EMFILE) {
    text += fmt::format(" (the open-file limit is {}; raise it with ulimit -n)", open_file_limit());
  } else if (error == EFBIG) {
    text += fmt::format(" (the limit on file size is {} bytes; raise it with ulimit -f)",
                        file_size_limit());
  }
  return text;
}

void throw_error(std::string_view what) {
  const int error = errno;
  throw Error(Status::out_of_resources, describe_error(what, error));
}

}  // namespace polyrail::os
