#include "domain.h"

#include <cstdio>
#include <cstring>

#include "address_vector.h"
#include "completion_queue.h"
#include "counter.h"
#include "cuda/ordering.h"
#include "datagram_endpoint.h"
#include "endpoint.h"
#include "hints.h"
#include "job.h"
#include "memory_region.h"
#include "os/launcher.h"
#include "poll_set.h"
#include "transfers.h"

namespace polyrail::fi {
namespace {

template <typename Kind, typename Attributes, typename Handle>
int open_in(fid_domain* domain, Attributes* attributes, Handle** result, void* context) noexcept {
  return Kind::open_for(result, Domain::of(domain), attributes, context);
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context) noexcept {
  return Domain::of(domain).terms.type == FI_EP_DGRAM
             ? open_in<DatagramEndpoint>(domain, info, result, context)
             : open_in<Endpoint>(domain, info, result, context);
}

fi_ops_domain domain_calls{
    .size = sizeof(fi_ops_domain),
    .av_open = open_in<AddressVector>,
    .cq_open = open_in<CompletionQueue>,
    .endpoint = open_endpoint,
    .scalable_ep = absent,
    .cntr_open = open_in<Counter>,
    .poll_open =
        [](fid_domain* domain, fi_poll_attr* attributes, fid_poll** result) noexcept {
          return open_in<PollSet>(domain, attributes, result, nullptr);
        },
    .stx_ctx = absent,
    .srx_ctx = absent,
    .query_atomic = query_atomic,
    .query_collective = absent,
    .endpoint2 =
        [](fid_domain* domain, fi_info* info, fid_ep** result, std::uint64_t flags,
           void* context) noexcept {
          return flags != 0 ? refuse_flags(flags) : open_endpoint(domain, info, result, context);
        }};

const Terms& terms_of(const fi_info* info) {
  const Terms& terms = terms_for(given(info), reliable_terms);
  require_offered(*info, terms, FI_EINVAL);
  return terms;
}

bool has_memory_mode(const fi_info& info, int mode) {
  return (info.domain_attr->mr_mode & (mode | FI_MR_BASIC)) != 0;
}

// libfabric's log is off by default, and MPI shows only an error number. A mistake in a setting
// must reach the user all the same.
Context make_context() {
  try {
    return Context(os::is_mpi_rank() ? frontends::job_config() : Config{});
  } catch (const Error& error) {
    std::fprintf(stderr, "polyrail: error: %s\n", error.what());
    throw;
  }
}

}  // namespace

Domain::Domain(Fabric& owner, const fi_info* info, void* user_context)
    : Object(FI_CLASS_DOMAIN, user_context),
      terms(terms_of(info)),
      lock(given(info->domain_attr).threading != FI_THREAD_DOMAIN),
      fabric(use(owner)),
      av_type(info->domain_attr->av_type),
      virtual_addresses(has_memory_mode(*info, FI_MR_VIRT_ADDR)),
      our_keys(has_memory_mode(*info, FI_MR_PROV_KEY)),
      stays_allocated(has_memory_mode(*info, FI_MR_ALLOCATED)),
      counts_remote_access((info->caps & FI_RMA_EVENT) != 0),
      device_memory((info->caps & FI_HMEM) != 0),
      context(make_context()) {
  ops = &domain_calls;
  mr = &registration_calls;
  if (device_memory) cuda::make_current_context_synchronous();
}

void Domain::bind(fid_t other, std::uint64_t flags) {
  require_known_flags(flags, FI_REG_MR);
  const ControlGuard guard(lock);
  bind_event_queue(events, other);
  announces_registrations = flags != 0;
}

// A raw key is the key itself, which is all that a peer needs on any rail.
void Domain::control(int command, void* argument) {
  const ControlGuard guard(lock);
  if (command == FI_MAP_RAW_MR) {
    const auto& request = argument_of<struct fi_mr_map_raw>(argument);
    require_known_flags(request.flags, 0);
    std::uint64_t& key = given(request.key);
    require(request.key_size == sizeof key, FI_EINVAL, "a raw key has 8 bytes");
    std::memcpy(&key, &given(request.raw_key), sizeof key);
    mapped_keys_.insert(key);
  } else if (command == FI_UNMAP_KEY) {
    const auto mapped = mapped_keys_.find(argument_of<std::uint64_t>(argument));
    require(mapped != mapped_keys_.end(), FI_EINVAL, "this key is not mapped");
    mapped_keys_.erase(mapped);
  } else {
    Object::control(command, argument);
  }
}

}  // namespace polyrail::fi
