#include "ucp/rig.h"

#include <cstdlib>
#include <thread>
#include <vector>

// Both ends of a transfer live in one process here, and each maps their ring at an address of its
// own. So the thread sanitizer cannot see what orders the target's service thread with the test.
// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming,cert-dcl*,misc-use-internal-linkage)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:polyrail::copy_bytes\nrace:polyrail::memory::apply_one\n";
}

namespace polyrail::test {
namespace {

thread_local std::vector<ucp_worker_h> workers;

void note(void* calls, void* request, ucs_status_t status, ucp_tag_recv_info_t info) {
  Calls& ours = *static_cast<Calls*>(calls);
  ++ours.count;
  ours.request = request;
  ours.status = status;
  ours.info = info;
  if (ours.then) ours.then();
}

ucp_context_h make_context(const NodeOptions& options) {
  auto params = with_mask<ucp_params_t>(UCP_PARAM_FIELD_FEATURES);
  params.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                    UCP_FEATURE_WAKEUP | UCP_FEATURE_AM;
  params.field_mask |= UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.mt_workers_shared = 1;
  if (options.is_job) {
    params.field_mask |= UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.estimated_num_eps = 2;
  }
  if (options.masks_senders) {
    params.field_mask |= UCP_PARAM_FIELD_TAG_SENDER_MASK;
    params.tag_sender_mask = 0;
  }
  if (options.request_size != 0) {
    params.field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                         UCP_PARAM_FIELD_REQUEST_CLEANUP;
    params.request_size = options.request_size;
    params.request_init = options.request_init;
    params.request_cleanup = options.request_cleanup;
  }
  ucp_context_h context = nullptr;
  must(ucp_init(&params, nullptr, &context));
  return context;
}

}  // namespace

Buffer copy_of(const void* start, std::size_t size) {
  const auto* const first = static_cast<const std::byte*>(start);
  return {first, first + size};
}

void must(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error("a call gave status " + std::to_string(status));
}

With::With() {
  std::memset(&param_, 0xa5, sizeof param_);
  param_.op_attr_mask = 0;
}

With& With::attribute(std::uint32_t flag) {
  param_.op_attr_mask |= flag;
  return *this;
}

With& With::flags(std::uint32_t flags) {
  param_.flags = flags;
  return attribute(UCP_OP_ATTR_FIELD_FLAGS);
}

With& With::datatype(ucp_datatype_t datatype) {
  param_.datatype = datatype;
  return attribute(UCP_OP_ATTR_FIELD_DATATYPE);
}

With& With::request(void* memory) {
  param_.request = memory;
  return attribute(UCP_OP_ATTR_FIELD_REQUEST);
}

With& With::reply(void* buffer) {
  param_.reply_buffer = buffer;
  return attribute(UCP_OP_ATTR_FIELD_REPLY_BUFFER);
}

With& With::memory(ucp_mem_h handle) {
  param_.memh = handle;
  return attribute(UCP_OP_ATTR_FIELD_MEMH);
}

With& With::memory_type(ucs_memory_type_t type) {
  param_.memory_type = type;
  return attribute(UCP_OP_ATTR_FIELD_MEMORY_TYPE);
}

With& With::info(ucp_tag_recv_info_t& info) {
  param_.recv_info.tag_info = &info;
  return attribute(UCP_OP_ATTR_FIELD_RECV_INFO);
}

With& With::length(std::size_t& length) {
  param_.recv_info.length = &length;
  return attribute(UCP_OP_ATTR_FIELD_RECV_INFO);
}

With& With::user_data(Calls& calls) {
  param_.user_data = &calls;
  return attribute(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
}

With& With::on_sent(Calls& calls) {
  param_.cb.send = [](void* request, ucs_status_t status, void* ours) {
    note(ours, request, status, {});
  };
  return user_data(calls);
}

With& With::on_received(Calls& calls) {
  param_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* info,
                      void* ours) { note(ours, request, status, *info); };
  return user_data(calls);
}

With& With::on_payload(Calls& calls) {
  param_.cb.recv_am = [](void* request, ucs_status_t status, std::size_t length, void* ours) {
    note(ours, request, status, {.sender_tag = 0, .length = length});
  };
  return user_data(calls);
}

void progress() {
  unsigned events = 0;
  for (ucp_worker_h worker : workers) events += ucp_worker_progress(worker);
  if (events == 0) std::this_thread::yield();  // There may be more threads than cores.
}

void progress_until(const char* what, const std::function<bool()>& condition) {
  for (const Deadline deadline(what); !condition(); progress()) deadline.check();
}

void progress_for(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) progress();
}

bool is_pending(ucs_status_ptr_t request) {
  return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
}

ucs_status_t finish(ucs_status_ptr_t request) {
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  progress_until("a request", [&] { return !is_pending(request); });
  const ucs_status_t status = ucp_request_check_status(request);
  ucp_request_free(request);
  return status;
}

Node::Node(const NodeOptions& options)
    : context(options.context != nullptr ? options.context : make_context(options)),
      owns_context_(options.context == nullptr) {
  auto params = with_mask<ucp_worker_params_t>(UCP_WORKER_PARAM_FIELD_THREAD_MODE);
  params.thread_mode = options.mode;
  if (options.event_set >= 0) {
    params.field_mask |= UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA;
    params.event_fd = options.event_set;
    params.user_data = options.event_data;
  }
  must(ucp_worker_create(context, &params, &worker));
  workers.push_back(worker);
}

Node::~Node() {
  std::erase(workers, worker);
  ucp_worker_destroy(worker);
  if (owns_context_) ucp_cleanup(context);
}

Buffer Node::address() const {
  auto attributes = with_mask<ucp_worker_attr_t>(UCP_WORKER_ATTR_FIELD_ADDRESS);
  must(ucp_worker_query(worker, &attributes));
  Buffer copy = copy_of(attributes.address, attributes.address_length);
  ucp_worker_release_address(worker, attributes.address);
  return copy;
}

Connection& Node::connect(const Buffer& address) {
  Connection& connection = connections_.emplace_back();
  auto params = with_mask<ucp_ep_params_t>(UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                           UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                           UCP_EP_PARAM_FIELD_ERR_HANDLER);
  params.address = reinterpret_cast<const ucp_address_t*>(address.data());
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler.arg = &connection;
  params.err_handler.cb = [](void* argument, ucp_ep_h ep, ucs_status_t status) {
    Connection& failed = *static_cast<Connection*>(argument);
    EXPECT_EQ(ep, failed.ep);
    ++failed.failures;
    failed.failure = status;
    if (failed.on_failure) failed.on_failure();
  };
  must(ucp_ep_create(worker, &params, &connection.ep));
  return connection;
}

ucs_status_ptr_t Node::receive(std::span<std::byte> bytes, ucp_tag_t tag, const With& with,
                               ucp_tag_t mask) const {
  return ucp_tag_recv_nbx(worker, bytes.data(), bytes.size(), tag, mask, with);
}

ucp_tag_message_h Node::probe(ucp_tag_t tag, bool remove, ucp_tag_recv_info_t& info) const {
  ucp_tag_message_h message = nullptr;
  progress_until("a message to probe", [&] {
    message = ucp_tag_probe_nb(worker, tag, whole_tag, remove ? 1 : 0, &info);
    return message != nullptr;
  });
  return message;
}

ucs_status_ptr_t send(ucp_ep_h ep, std::span<const std::byte> bytes, ucp_tag_t tag,
                      const With& with) {
  return ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), tag, with);
}

ucs_status_t flush(ucp_ep_h ep) { return finish(ucp_ep_flush_nbx(ep, With())); }

Mapping::Mapping(const Node& node, std::span<std::byte> memory, unsigned protection)
    : bytes(memory), context_(node.context) {
  auto params = with_mask<ucp_mem_map_params_t>(UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH);
  params.address = memory.data();
  params.length = memory.size();
  if (protection != 0) {
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    params.prot = protection;
  }
  must(ucp_mem_map(context_, &params, &handle));
}

Mapping::Mapping(const Node& node, std::size_t size) : context_(node.context) {
  auto params = with_mask<ucp_mem_map_params_t>(UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                UCP_MEM_MAP_PARAM_FIELD_FLAGS);
  params.length = size;
  params.flags = UCP_MEM_MAP_ALLOCATE;
  must(ucp_mem_map(context_, &params, &handle));
  bytes = {static_cast<std::byte*>(query().address), size};
}

void Mapping::unmap() {
  if (handle == nullptr) return;
  EXPECT_EQ(ucp_mem_unmap(context_, handle), UCS_OK);
  handle = nullptr;
}

ucp_mem_attr_t Mapping::query() const {
  auto attributes = with_mask<ucp_mem_attr_t>(
      UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE);
  must(ucp_mem_query(handle, &attributes));
  return attributes;
}

Buffer Mapping::key() const {
  void* packed = nullptr;
  std::size_t size = 0;
  must(ucp_rkey_pack(context_, handle, &packed, &size));
  Buffer copy = copy_of(packed, size);
  ucp_rkey_buffer_release(packed);
  return copy;
}

// TCP stays available beside shared memory, as it is by default.
void use_rail(std::string_view rail) {
  setenv("POLYRAIL_RAILS", rail == "shm" ? "shm,tcp:lo" : "tcp:lo", 1);
}

}  // namespace polyrail::test
