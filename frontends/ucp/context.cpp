// The calls for the library as a whole, its configuration and its contexts.
#include "context.h"

#include <algorithm>
#include <cstdio>

#include "errors.h"
#include "fields.h"
#include "fragments.h"
#include "job.h"
#include "newer.h"
#include "request.h"

using namespace polyrail;
using namespace polyrail::ucp;

// UCX's settings name its own transports and protocols, so there is nothing to keep.
struct ucp_config {};

namespace {

// Under UCX a short send never waits for its receive, and a flush or a close counts on that.
Config server_config() { return frontends::config_fetching(most_eager_bytes); }

// MPICH connects to all its ranks at the start. Open MPI, which unlike it gives a mask of senders,
// connects at first use. It also closes its endpoints to the processes that it disconnects from.
std::size_t first_ranks_of(const ucp_params_t& params) noexcept {
  return has(params, UCP_PARAM_FIELD_TAG_SENDER_MASK) ? 0 : params.estimated_num_eps;
}

}  // namespace

ucp_context::ucp_context(const ucp_params_t& params)
    : is_job(has(params, UCP_PARAM_FIELD_ESTIMATED_NUM_EPS)),
      first_ranks(is_job ? first_ranks_of(params) : 0),
      library(is_job ? frontends::job_config() : server_config()),
      features(params.features),
      request_size(has(params, UCP_PARAM_FIELD_REQUEST_SIZE) ? params.request_size : 0),
      request_init(has(params, UCP_PARAM_FIELD_REQUEST_INIT) ? params.request_init : nullptr),
      request_cleanup(has(params, UCP_PARAM_FIELD_REQUEST_CLEANUP) ? params.request_cleanup
                                                                   : nullptr),
      name(has(params, UCP_PARAM_FIELD_NAME) && params.name != nullptr ? params.name : "polyrail") {
  silence_complaints(std::ranges::any_of(library.settings(), [](const SettingInfo& setting) {
    return setting.name == "POLYRAIL_LOG" && setting.value == "off";
  }));
}

// This is the newest release whose calls are all defined here.
void ucp_get_version(unsigned* major_version, unsigned* minor_version, unsigned* release_number) {
  *major_version = 1;
  *minor_version = 22;
  *release_number = 0;
}

const char* ucp_get_version_string() { return "1.22.0"; }

ucs_status_t ucp_lib_query(ucp_lib_attr_t* attr) {
  if (has(*attr, UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL))
    attr->max_thread_level = UCS_THREAD_MODE_MULTI;
  return UCS_OK;
}

ucs_status_t ucp_config_read(const char* /*env_prefix*/, const char* /*filename*/,
                             ucp_config_t** config_p) {
  static ucp_config config;
  *config_p = &config;
  return UCS_OK;
}

void ucp_config_release(ucp_config_t* /*config*/) {}

ucs_status_t ucp_config_modify(ucp_config_t* /*config*/, const char* /*name*/,
                               const char* /*value*/) {
  return UCS_OK;
}

void ucp_config_print(const ucp_config_t* /*config*/, FILE* stream, const char* /*title*/,
                      ucs_config_print_flags_t /*print_flags*/) {
  std::fputs("# polyrail ignores UCX's settings. `polyrail info` lists its own.\n", stream);
}

ucs_status_t ucp_init_version(unsigned /*api_major_version*/, unsigned /*api_minor_version*/,
                              const ucp_params_t* params, const ucp_config_t* /*config*/,
                              ucp_context_h* context_p) {
  if (!has(*params, UCP_PARAM_FIELD_FEATURES))
    return complain(UCS_ERR_INVALID_PARAM, "ucp_init", "the parameters name no features");
  return guarded("ucp_init", [&] {
    *context_p = new ucp_context(*params);
    return UCS_OK;
  });
}

void ucp_cleanup(ucp_context_h context_p) { delete context_p; }

ucs_status_t ucp_context_query(ucp_context_h context_p, ucp_context_attr_t* attr) {
  return guarded(__func__, [&] {
    if (has(*attr, UCP_ATTR_FIELD_REQUEST_SIZE)) attr->request_size = sizeof(ucp::Request);
    if (has(*attr, UCP_ATTR_FIELD_THREAD_MODE)) attr->thread_mode = UCS_THREAD_MODE_MULTI;
    if (has(*attr, UCP_ATTR_FIELD_NAME)) copy_text(attr->name, context_p->name);
    if (has(*attr, newer::context_device_counter_size))
      reinterpret_cast<newer::ContextAttributes*>(attr)->device_counter_size = 0;
    if (has(*attr, UCP_ATTR_FIELD_MEMORY_TYPES)) {
      const bool has_cuda = std::ranges::any_of(
          context_p->library.rails(),
          [](const RailInfo& rail) { return rail.name == "cuda" && rail.available; });
      attr->memory_types =
          UCS_BIT(UCS_MEMORY_TYPE_HOST) |
          (has_cuda ? UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED) : 0);
    }
    return UCS_OK;
  });
}

void ucp_context_print_info(ucp_context_h context, FILE* stream) {
  guarded(__func__, [&] {
    std::fprintf(stream, "# UCP context on polyrail %s\n", version());
    for (const RailInfo& rail : context->library.rails()) {
      if (rail.available)
        std::fprintf(stream, "#   %s: %s\n", rail.name.c_str(), rail.detail.c_str());
    }
    return UCS_OK;
  });
}
