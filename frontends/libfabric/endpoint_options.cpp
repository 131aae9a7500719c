#include "endpoint_options.h"

#include <polyrail/transfer.h>

#include <optional>

#include "endpoint.h"
#include "offer.h"

namespace polyrail::fi {
namespace {

// These options are libfabric 2's, whose headers we are not built against. They are the same for
// every endpoint.
std::optional<std::size_t> limit_for(int option) {
  constexpr int max_message = 12;  // FI_OPT_MAX_MSG_SIZE; then tagged, RMA and atomic
  constexpr int max_atomic = 15;
  constexpr int inject_atomic = 19;  // after the same four for injection
  if (option < max_message || option > inject_atomic) return std::nullopt;
  if (option > max_atomic) return max_inject_bytes;
  return option == max_atomic ? max_atomic_bytes : largest_message;
}

// Programs try options that only some providers have, so an unknown one is not worth a warning.
bool is_known(int level, int option) {
  return level == FI_OPT_ENDPOINT && (option == FI_OPT_MIN_MULTI_RECV || limit_for(option));
}

constexpr int cuda_api_permitted = 10;  // FI_OPT_CUDA_API_PERMITTED, of libfabric 1.18

// Both options can only confirm what we do anyway: call the CUDA driver, and copy directly where
// that works.
void confirm_device_option(int option, const void* value, std::size_t size) {
  if (option == cuda_api_permitted) {
    require(size == sizeof(bool), FI_EINVAL, "the option is a bool");
    require(given(static_cast<const bool*>(value)), FI_EOPNOTSUPP, "GPU memory needs CUDA's calls");
    return;
  }
  require(size == sizeof(int), FI_EINVAL, "the option is an int");
  const int wanted = given(static_cast<const int*>(value));
  require(wanted == FI_HMEM_P2P_ENABLED || wanted == FI_HMEM_P2P_PREFERRED, FI_EOPNOTSUPP,
          "POLYRAIL_RAILS and POLYRAIL_STRICT decide on direct copies between GPUs");
}

}  // namespace

int get_option(fid_t handle, int level, int option, void* value, std::size_t* size) noexcept {
  if (!is_known(level, option)) return -FI_ENOPROTOOPT;
  return guarded([&] {
    Endpoint& endpoint = Endpoint::of(handle);
    const std::size_t room = std::exchange(given(size), sizeof(std::size_t));
    require(room >= sizeof(std::size_t), FI_ETOOSMALL, "the option is a size_t");
    const ControlGuard guard(endpoint.lock);
    argument_of<std::size_t>(value) = limit_for(option).value_or(endpoint.min_multi_receive);
  });
}

// A limit that is set lower is a promise of the application's, which we have no use for.
int set_option(fid_t handle, int level, int option, const void* value, std::size_t size) noexcept {
  if (level == FI_OPT_ENDPOINT && (option == FI_OPT_FI_HMEM_P2P || option == cuda_api_permitted) &&
      (Endpoint::of(handle).capabilities & FI_HMEM) != 0) {
    return guarded([&] { confirm_device_option(option, value, size); });
  }
  if (!is_known(level, option)) return -FI_ENOPROTOOPT;
  return guarded([&] {
    require(size == sizeof(std::size_t), FI_EINVAL, "the option is a size_t");
    const std::size_t wanted = given(static_cast<const std::size_t*>(value));
    if (const std::optional<std::size_t> limit = limit_for(option)) {
      require(wanted <= *limit, FI_EINVAL, "the limit cannot be raised");
      return 0;
    }
    Endpoint& endpoint = Endpoint::of(handle);
    const ControlGuard guard(endpoint.lock);
    endpoint.min_multi_receive = wanted;
    return 0;
  });
}

}  // namespace polyrail::fi
