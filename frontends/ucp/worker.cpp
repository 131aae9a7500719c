// The calls that make, describe, drive and destroy a worker.
#include "worker.h"

#include <chrono>
#include <cstdio>
#include <functional>
#include <string_view>

#include "active_messages.h"
#include "envelope.h"
#include "ep.h"
#include "errors.h"
#include "fields.h"
#include "gather.h"
#include "memory.h"
#include "unused.h"
#include "usage.h"
#include "wakeup.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace {

// A server must be able to shut down while one of its peers is stopped. A job's launcher sees to
// that, and its last messages matter more.
constexpr std::chrono::seconds longest_close{10};
constexpr std::size_t longest_request_description = 64;

void give_address(const ucp_worker& worker, ucp_address_t*& address, std::size_t& length) {
  const Envelope envelope = seal(Contents::address, worker.endpoint.address().bytes());
  address = reinterpret_cast<ucp_address_t*>(envelope.start);
  length = envelope.size;
}

[[gnu::always_inline]] inline unsigned make_progress(ucp_worker* worker) noexcept {
  return worker->progress();
}

}  // namespace

ucp_worker::ucp_worker(ucp_context& parent, const ucp_worker_params_t& params)
    : thread_mode(has(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE) ? params.thread_mode
                                                                  : UCS_THREAD_MODE_SINGLE),
      context(parent),
      endpoint(parent.library, {.announce_events = true, .relayed = true, .quiet_only = true}),
      requests(parent),
      peers(*this),
      dispatcher(endpoint, peers, parent.is_job),
      receives(dispatcher, blocked),
      active_messages(std::make_unique<ActiveMessages>(
          *this, has(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT) ? params.am_alignment : 1)),
      wakeup((parent.features & UCP_FEATURE_WAKEUP) != 0
                 ? std::make_unique<Wakeup>(endpoint, params)
                 : nullptr),
      name(has(params, UCP_WORKER_PARAM_FIELD_NAME) && params.name != nullptr ? params.name
                                                                              : "polyrail") {
  count_endpoints(1);
  parent.workers.fetch_add(1, std::memory_order_relaxed);
}

ucp_worker::~ucp_worker() {
  while (const Flow* const flow = flows.first()) delete flow;
}

void ucp_worker::enter() noexcept {
  lock_.lock();
  holder.store(this_thread(), std::memory_order_relaxed);
}

// The library wakes a sleeping thread for its own completions, but knows nothing of ours.
void ucp_worker::leave() noexcept {
  if (wakeup != nullptr && has_own_work()) wakeup->signal_if_armed();
  holder.store(nullptr, std::memory_order_relaxed);
  lock_.unlock();
}

[[gnu::noinline]] void ucp_worker::post_gathers() noexcept {
  while (Gather* const gather = gathers.first()) gather->post();
}

Status ucp_worker::withdraw(Task& task, const CancelOptions& options) noexcept {
  task.withdrawn = true;
  if (task.id != 0) return endpoint.cancel({.id = task.id, .status = Status::ok}, options);
  must_sweep_ = true;
  return Status::too_late;
}

[[gnu::noinline]] unsigned ucp_worker::do_chores() noexcept {
  const unsigned count = dispatcher.run_deferred();
  const bool sweeps = std::exchange(must_sweep_, false);
  blocked.for_each([sweeps](Backlog& backlog) {
    if (sweeps) backlog.sweep();
    backlog.drain();
  });
  peers.do_chores();
  if (keys.has_retired()) keys.release_retired(*this);
  return count;
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t* params,
                               ucp_worker_h* worker_p) {
  return guarded(__func__, [&] {
    *worker_p = new ucp_worker(*context, *params);
    return UCS_OK;
  });
}

// No callback runs from here on, since the caller may have freed what they use.
void ucp_worker_destroy(ucp_worker_h worker) {
  worker->peers.abandon();
  worker->keys.detach_all(*worker);
  const CloseReport report =
      worker->endpoint.close(worker->context.is_job ? forever : longest_close);
  frontends::note_closed(worker->endpoint);
  // A stopped peer may yet write to a buffer of ours.
  if (report.unfenced == 0) delete worker;
}

unsigned ucp_worker_progress(ucp_worker_h worker) { return in_turn<make_progress>(worker); }

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t* attr) {
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    if (has(*attr, UCP_WORKER_ATTR_FIELD_THREAD_MODE)) attr->thread_mode = worker->thread_mode;
    if (has(*attr, UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER)) attr->max_am_header = most_header_bytes;
    if (has(*attr, UCP_WORKER_ATTR_FIELD_NAME)) copy_text(attr->name, worker->name);
    if (has(*attr, UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING))
      attr->max_debug_string = longest_request_description;
    if (has(*attr, UCP_WORKER_ATTR_FIELD_ADDRESS))
      give_address(*worker, attr->address, attr->address_length);
    return UCS_OK;
  });
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t** address_p,
                                    std::size_t* address_length_p) {
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    give_address(*worker, *address_p, *address_length_p);
    return UCS_OK;
  });
}

void ucp_worker_release_address(ucp_worker_h /*worker*/, ucp_address_t* address) {
  free_envelope(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t* address, ucp_worker_address_attr_t* attr) {
  return guarded(__func__, [&] {
    const std::string text = Address::from_bytes(unseal(Contents::address, address)).text();
    if (has(*attr, UCP_WORKER_ADDRESS_ATTR_FIELD_UID))
      attr->worker_uid = std::hash<std::string>{}(text);
    return UCS_OK;
  });
}

void ucp_worker_print_info(ucp_worker_h worker, FILE* stream) {
  std::fprintf(stream, "# UCP worker '%s'\n", worker->name.c_str());
  ucp_context_print_info(&worker->context, stream);
}
