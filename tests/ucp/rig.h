// What the tests of the UCP library share. They use UCX's interface alone, so that preloading the
// real libucp.so makes a control of them.
#pragma once

#include <gtest/gtest.h>
#include <ucp/api/ucp.h>

#include <cstring>
#include <functional>
#include <list>
#include <span>

#include "support/patience.h"
#include "support/pattern.h"

namespace polyrail::test {

inline constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};
// A message of this size waits at its sender until it is received.
inline constexpr std::size_t bulk = 5 * mib + 3;

// A library may read only the fields that a mask names, so the tests leave rubbish in the others.
template <typename Fields>
Fields with_mask(std::uint64_t mask) {
  Fields fields;
  std::memset(&fields, 0xa5, sizeof fields);
  fields.field_mask = mask;
  return fields;
}

Buffer copy_of(const void* start, std::size_t size);
// Throws unless the status is UCS_OK.
void must(ucs_status_t status);

// Records the calls of a request's callback.
struct Calls {
  int count = 0;
  void* request = nullptr;
  ucs_status_t status = UCS_INPROGRESS;
  ucp_tag_recv_info_t info{};
  std::function<void()> then{};  // runs inside the callback
};

// Builds the parameters of a request.
class With {
 public:
  With();

  With& attribute(std::uint32_t flag);
  With& flags(std::uint32_t flags);
  With& datatype(ucp_datatype_t datatype);
  With& request(void* memory);
  With& reply(void* buffer);
  With& memory(ucp_mem_h handle);
  With& memory_type(ucs_memory_type_t type);
  With& info(ucp_tag_recv_info_t& info);
  With& length(std::size_t& length);
  With& on_sent(Calls& calls);
  With& on_received(Calls& calls);
  With& on_payload(Calls& calls);

  // NOLINTNEXTLINE(google-explicit-constructor): it stands where the calls take a pointer
  operator const ucp_request_param_t*() const { return &param_; }

 private:
  With& user_data(Calls& calls);

  ucp_request_param_t param_;
};

// Every Node of the calling thread makes progress in these.
void progress();
void progress_until(const char* what, const std::function<bool()>& condition);
void progress_for(Clock::duration time = a_while);
// Takes whatever a call returned, waits for its end, and frees it.
ucs_status_t finish(ucs_status_ptr_t request);
bool is_pending(ucs_status_ptr_t request);

// An endpoint, and what its error handler has been told.
struct Connection {
  ucp_ep_h ep = nullptr;
  int failures = 0;
  ucs_status_t failure = UCS_OK;
  std::function<void()> on_failure{};
};

struct NodeOptions {
  ucs_thread_mode_t mode = UCS_THREAD_MODE_SINGLE;
  bool is_job = false;         // It says how many peers there will be, as an MPI does.
  bool masks_senders = false;  // as Open MPI does, and MPICH does not
  std::size_t request_size = 0;
  ucp_request_init_callback_t request_init = nullptr;
  ucp_request_cleanup_callback_t request_cleanup = nullptr;
  ucp_context_h context = nullptr;  // Without one, the node makes its own.
  int event_set = -1;               // an epoll set for the worker to join
  void* event_data = nullptr;
};

// A worker, which belongs to the thread that made it.
class Node {
 public:
  explicit Node(const NodeOptions& options = {});
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  [[nodiscard]] Buffer address() const;
  Connection& connect(const Buffer& address);
  ucs_status_ptr_t receive(std::span<std::byte> bytes, ucp_tag_t tag, const With& with = {},
                           ucp_tag_t mask = whole_tag) const;
  // Waits until a message can be probed.
  ucp_tag_message_h probe(ucp_tag_t tag, bool remove, ucp_tag_recv_info_t& info) const;

  ucp_context_h context;
  ucp_worker_h worker = nullptr;

 private:
  bool owns_context_;
  std::list<Connection> connections_;
};

ucs_status_ptr_t send(ucp_ep_h ep, std::span<const std::byte> bytes, ucp_tag_t tag,
                      const With& with = {});
ucs_status_t flush(ucp_ep_h ep);

// Two nodes in contexts of their own. `ep` leads from the near one to the far one.
struct Pair {
  explicit Pair(const NodeOptions& options = {}) : near(options), far(options) {}

  Node near;
  Node far;
  Connection& connection = near.connect(far.address());
  ucp_ep_h ep = connection.ep;
};

class Mapping {
 public:
  Mapping(const Node& node, std::span<std::byte> memory, unsigned protection = 0);
  // The library allocates this much.
  Mapping(const Node& node, std::size_t size);
  ~Mapping() { unmap(); }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  void unmap();
  [[nodiscard]] ucp_mem_attr_t query() const;
  [[nodiscard]] Buffer key() const;
  [[nodiscard]] std::uint64_t at(std::size_t offset = 0) const {
    return reinterpret_cast<std::uintptr_t>(bytes.data()) + offset;
  }

  ucp_mem_h handle = nullptr;
  std::span<std::byte> bytes;

 private:
  ucp_context_h context_;
};

class Key {
 public:
  Key(ucp_ep_h ep, const Buffer& packed) { must(ucp_ep_rkey_unpack(ep, packed.data(), &handle)); }
  ~Key() { ucp_rkey_destroy(handle); }
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;

  ucp_rkey_h handle = nullptr;
};

// Has the contexts that are made from now on use one rail: "shm" or "tcp".
void use_rail(std::string_view rail);

class RailTest : public testing::TestWithParam<const char*> {
 protected:
  RailTest() { use_rail(GetParam()); }
};

}  // namespace polyrail::test

// Declares a suite whose TEST_Ps run once over each rail.
// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name
#define OVER_EACH_RAIL(suite)                                      \
  using suite = RailTest;                                          \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("shm", "tcp"), \
                           [](const auto& each) { return each.param; })
// NOLINTEND(bugprone-macro-parentheses)
