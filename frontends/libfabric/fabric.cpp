#include "fabric.h"

#include <span>
#include <string_view>

#include "completion_queue.h"
#include "counter.h"
#include "domain.h"
#include "event_queue.h"
#include "offer.h"

namespace polyrail::fi {
namespace {

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context) noexcept {
  return Domain::open_for(result, Fabric::of(fabric), info, context);
}

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result,
                     void* context) noexcept {
  return EventQueue::open_for(result, Fabric::of(fabric), attributes, context);
}

Waitable* waitable_of(fid_t any) noexcept {
  if (Waitable* const queue = CompletionQueue::if_ours(any)) return queue;
  if (Waitable* const counter = Counter::if_ours(any)) return counter;
  return EventQueue::if_ours(any);
}

int try_wait(fid_fabric*, fid_t* objects, int count) noexcept {
  if (count < 0 || (objects == nullptr && count != 0)) return refuse(FI_EINVAL, "a bad list");
  for (fid_t any : std::span(objects, count)) {
    Waitable* const waitable = waitable_of(any);
    if (waitable == nullptr) return refuse(FI_EINVAL, "only queues and counters are waited for");
    if (const int result = waitable->try_wait(); result != 0) return result;
  }
  return 0;
}

fi_ops_fabric fabric_calls{.size = sizeof(fi_ops_fabric),
                           .domain = open_domain,
                           .passive_ep = absent,
                           .eq_open = open_event_queue,
                           .wait_open = absent,
                           .trywait = try_wait,
                           .domain2 = [](fid_fabric* fabric, fi_info* info, fid_domain** result,
                                         std::uint64_t flags, void* context) noexcept {
                             return flags != 0 ? refuse_flags(flags)
                                               : open_domain(fabric, info, result, context);
                           }};

}  // namespace

int Fabric::open(fi_fabric_attr* attributes, fid_fabric** result, void* context) noexcept {
  return open_for(result, attributes, context);
}

Fabric::Fabric(const fi_fabric_attr* attributes, void* context) : Object(FI_CLASS_FABRIC, context) {
  const char* const name = given(attributes).name;
  require(name == nullptr || std::string_view(name) == our_name, FI_ENODATA, "no such fabric");
  ops = &fabric_calls;
  api_version = attributes->api_version;
}

}  // namespace polyrail::fi
