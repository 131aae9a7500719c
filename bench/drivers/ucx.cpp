// The drivers' loops on UCX, with the transports that UCX_TLS names.
#include <ucp/api/ucp.h>

#include <cstring>
#include <memory>

#include "drivers/command.h"

namespace polyrail::bench {
namespace {

[[noreturn, gnu::cold]] void fail_with(ucs_status_t status) {
  cli::fail("an operation failed: {}", ucs_status_string(status));
}

void check(ucs_status_t status) {
  if (status != UCS_OK) fail_with(status);
}

using UcpContext = std::unique_ptr<ucp_context, decltype(&ucp_cleanup)>;
using UcpWorker = std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)>;

UcpContext make_context() {
  ucp_params_t parameters{};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
  parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
  ucp_context_h context = nullptr;
  check(ucp_init(&parameters, nullptr, &context));
  return {context, ucp_cleanup};
}

UcpWorker make_worker(ucp_context_h context, bool shared) {
  ucp_worker_params_t parameters{};
  parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  parameters.thread_mode = shared ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
  ucp_worker_h created = nullptr;
  check(ucp_worker_create(context, &parameters, &created));
  UcpWorker worker{created, ucp_worker_destroy};

  ucp_worker_attr_t granted{};
  granted.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
  check(ucp_worker_query(created, &granted));
  if (granted.thread_mode != parameters.thread_mode) cli::fail("this UCX has no thread support");
  return worker;
}

class UcxEnd {
 public:
  explicit UcxEnd(bool shared) : worker_(make_worker(context_.get(), shared)) {
    sending_.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    sending_.user_data = this;
    receiving_ = sending_;
    sending_.cb.send = finish;
    receiving_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                            void* end) { finish(request, status, end); };
    // A receiver wants to know the length, which only the callback gives in every case.
    receiving_.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    fetching_ = sending_;
    fetching_.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    fetching_.datatype = ucp_dt_make_contig(sizeof one);
  }
  ~UcxEnd() {
    if (standing_ != nullptr) {
      ucp_request_cancel(worker_.get(), standing_);
      ucp_request_free(standing_);
    }
    if (key_ != nullptr) ucp_rkey_destroy(key_);
    if (memory_ != nullptr) ucp_mem_unmap(context_.get(), memory_);
  }
  UcxEnd(const UcxEnd&) = delete;
  UcxEnd& operator=(const UcxEnd&) = delete;

  [[nodiscard]] Packed address() const {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(worker_.get(), &address, &size));
    Packed packed(size);
    std::memcpy(packed.data(), address, size);
    ucp_worker_release_address(worker_.get(), address);
    return packed;
  }
  void connect(const Packed& address) {
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
    check(ucp_ep_create(worker_.get(), &parameters, &peer_));
  }

  void send(Buffer buffer, std::uint64_t tag) {
    note(ucp_tag_send_nbx(peer_, buffer.data(), buffer.size(), tag, &sending_));
  }
  // UCX reports a short send by its return value, so these two are the same call.
  void inject(Buffer buffer, std::uint64_t tag) { send(buffer, tag); }
  void send_and_report(Buffer buffer, std::uint64_t tag) { send(buffer, tag); }

  void receive(Buffer buffer, std::uint64_t tag) { note(post(buffer, tag, receiving_)); }
  void* request(Buffer buffer, std::uint64_t tag) { return post(buffer, tag, plain); }
  void wait(void* request) {
    if (!UCS_PTR_IS_PTR(request)) return check(UCS_PTR_STATUS(request));
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) progress();
    ucp_request_free(request);
    check(status);
  }
  void leave_receive(Buffer buffer, std::uint64_t tag) {
    void* posted = request(buffer, tag);
    if (!UCS_PTR_IS_PTR(posted)) cli::fail("a receive did not stay posted");
    standing_ = posted;
  }
  bool peek(std::uint64_t tag) {
    progress();
    ucp_tag_recv_info_t found;
    return ucp_tag_probe_nb(worker_.get(), tag, whole_tag, 0, &found) != nullptr;
  }

  // The key is the memory's address, followed by UCX's own packed key.
  Packed expose(std::size_t size) {
    ucp_mem_map_params_t parameters{};
    parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    parameters.length = size;
    parameters.flags = UCP_MEM_MAP_ALLOCATE;
    check(ucp_mem_map(context_.get(), &parameters, &memory_));
    ucp_mem_attr_t mapped{};
    mapped.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    check(ucp_mem_query(memory_, &mapped));

    void* key = nullptr;
    std::size_t key_size = 0;
    check(ucp_rkey_pack(context_.get(), memory_, &key, &key_size));
    Packed packed(sizeof remote_ + key_size);
    std::memcpy(packed.data(), &mapped.address, sizeof remote_);
    std::memcpy(&packed[sizeof remote_], key, key_size);
    ucp_rkey_buffer_release(key);
    return packed;
  }
  void import(const Packed& key) {
    std::memcpy(&remote_, key.data(), sizeof remote_);
    check(ucp_ep_rkey_unpack(peer_, &key[sizeof remote_], &key_));
  }
  void write(Buffer buffer) {
    note(ucp_put_nbx(peer_, buffer.data(), buffer.size(), remote_, key_, &sending_));
  }
  // A put that is done at once has no completion anyway.
  void write_silently(Buffer buffer) { write(buffer); }
  void read(Buffer buffer) {
    note(ucp_get_nbx(peer_, buffer.data(), buffer.size(), remote_, key_, &sending_));
  }
  void fetch_add(Buffer previous) {
    fetching_.reply_buffer = previous.data();
    note(ucp_atomic_op_nbx(peer_, UCP_ATOMIC_OP_ADD, &one, 1, remote_, key_, &fetching_));
  }

  [[nodiscard]] std::size_t pending() const { return pending_; }
  void progress() { ucp_worker_progress(worker_.get()); }
  void complete() {
    while (pending_ != 0) progress();
    check(failure_);
  }

 private:
  static constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};
  static constexpr ucp_request_param_t plain{};
  static constexpr std::uint64_t one = 1;

  // A callback must not throw through UCX, so a failure is kept for complete().
  static void finish(void* request, ucs_status_t status, void* context) {
    auto* end = static_cast<UcxEnd*>(context);
    if (status != UCS_OK) end->failure_ = status;
    --end->pending_;
    ucp_request_free(request);
  }

  void* post(Buffer buffer, std::uint64_t tag, const ucp_request_param_t& parameters) {
    return ucp_tag_recv_nbx(worker_.get(), buffer.data(), buffer.size(), tag, whole_tag,
                            &parameters);
  }
  // The callback may have run already, in which case the count wraps back to what it was.
  void note(void* request) {
    if (UCS_PTR_IS_ERR(request)) fail_with(UCS_PTR_STATUS(request));
    if (request != nullptr) ++pending_;
  }

  UcpContext context_ = make_context();
  UcpWorker worker_;
  ucp_ep_h peer_ = nullptr;  // The worker owns it.
  ucp_mem_h memory_ = nullptr;
  ucp_rkey_h key_ = nullptr;
  std::uint64_t remote_ = 0;
  void* standing_ = nullptr;
  std::size_t pending_ = 0;
  ucs_status_t failure_ = UCS_OK;
  ucp_request_param_t sending_{};
  ucp_request_param_t receiving_{};
  ucp_request_param_t fetching_{};
};

}  // namespace
}  // namespace polyrail::bench

int main(int argc, char** argv) {
  return polyrail::bench::run_driver<polyrail::bench::UcxEnd>(argc, argv);
}
