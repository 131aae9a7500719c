// libfabric's objects as an application holds them. These tests use its C API alone.
#pragma once

#include <gmock/gmock.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <deque>
#include <memory>
#include <optional>
#include <source_location>
#include <string>

#include "support/patience.h"
#include "support/pattern.h"

namespace polyrail::test {

using Where = std::source_location;

inline constexpr std::uint32_t api_version = FI_VERSION(1, 17);
inline constexpr std::uint64_t every_capability = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC |
                                                  FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
                                                  FI_RMA_EVENT;
inline constexpr int patience_ms = std::chrono::milliseconds(patience).count();
// Well above any limit for messages that leave before they are matched.
inline constexpr std::size_t bulk = mib + 13;

// Throws for a negative result, which ends the test.
void must(ssize_t result, Where place = Where::current());

struct Close {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  void operator()(auto* object) const { EXPECT_EQ(fi_close(&object->fid), 0); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Close>;

// Calls one of the fi_*_open() functions.
template <typename Parent, typename Attributes, typename Object>
Owned<Object> make(int (*open)(Parent*, Attributes*, Object**, void*), const Owned<Parent>& parent,
                   std::type_identity_t<Attributes> attributes, void* context = nullptr,
                   Where place = Where::current()) {
  Object* object = nullptr;
  must(open(parent.get(), &attributes, &object, context), place);
  return Owned<Object>(object);
}

// A zeroed structure with some fields set: libfabric's have too many to name them all.
template <typename Structure>
Structure with(const auto& set) {
  Structure structure{};
  set(structure);
  return structure;
}

// The provider asks for no FI_CONTEXT, so a context need not point anywhere.
inline void* context(std::uintptr_t number) { return reinterpret_cast<void*>(number); }
inline iovec part(std::span<std::byte> bytes) { return {bytes.data(), bytes.size()}; }

// Hints that name the provider and a reliable datagram endpoint.
Owned<fi_info> hints_for(std::uint64_t capabilities);
// Null if the answer is -FI_ENODATA.
Owned<fi_info> query(const fi_info* hints, std::uint32_t version = api_version);

struct Options {
  std::uint64_t capabilities = every_capability;
  fi_ep_type type = FI_EP_RDM;
  fi_threading threading = FI_THREAD_DOMAIN;
  int mr_mode = 0;
  std::uint64_t order = 0;
  std::uint64_t transmit_flags = 0;
  std::uint64_t receive_flags = 0;
  fi_av_type av_type = FI_AV_TABLE;
  fi_cq_format format = FI_CQ_FORMAT_TAGGED;
  fi_wait_obj wait = FI_WAIT_NONE;
  std::size_t queue_size = 0;
  bool selective = false;
  bool two_queues = false;
  std::uint64_t counted = 0;  // what `counter` is bound to, if anything
};

// A completion, good or bad.
struct Entry : fi_cq_err_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
};

// Without waiting. The queue has FI_CQ_FORMAT_TAGGED, or a format that is a prefix of it.
std::optional<Entry> take(fid_cq* queue);

// A fabric and a domain.
struct Site {
  explicit Site(const Options& options = {});

  [[nodiscard]] Owned<fid_cq> open_queue(fi_wait_obj wait = FI_WAIT_NONE) const;
  [[nodiscard]] Owned<fid_cntr> open_counter(fi_wait_obj wait = FI_WAIT_UNSPEC) const;
  [[nodiscard]] Owned<fid_av> open_addresses(fi_av_type type = FI_AV_TABLE) const;
  // Neither bound nor enabled.
  [[nodiscard]] Owned<fid_ep> open_endpoint() const;
  [[nodiscard]] Owned<fid_mr> expose(std::span<std::byte> bytes, std::uint64_t key,
                                     std::uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE) const;

  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
};

Buffer name_of(fid_ep* endpoint);

// A site with one enabled endpoint. Every wait here throws after `patience`.
class Node : public Site {
 public:
  explicit Node(const Options& options = {});

  [[nodiscard]] fid_ep* ep() const { return endpoint.get(); }
  [[nodiscard]] Buffer name() const { return name_of(ep()); }
  fi_addr_t insert(const Buffer& name) const;

  // Calls a function of the endpoint until it no longer gives -FI_EAGAIN. It must then succeed.
  void post(auto call, auto... arguments) {
    const Deadline deadline("room to post");
    ssize_t result = 0;
    while ((result = call(ep(), arguments...)) == -FI_EAGAIN) {
      deadline.check();
      progress();
    }
    must(result);
  }
  // Each has the tag as its context.
  void send(const Buffer& bytes, std::uint64_t tag, std::uint64_t flags = 0);
  void receive(Buffer& bytes, std::uint64_t tag, std::uint64_t flags = 0);

  // Makes progress here and at the partner, and takes nothing.
  void progress() const;
  // The oldest completion.
  Entry next();
  // The oldest completion with this context. Others are kept for later.
  Entry next(const void* wanted);
  // The same, expecting success with exactly these flags, or this error.
  Entry done(const void* wanted, std::uint64_t flags, Where place = Where::current());
  Entry failed(const void* wanted, int error, Where place = Where::current());
  // Whether no completion comes for a while.
  bool idle();
  // Peeks until a message with the tag is there.
  Entry arrival(std::uint64_t tag, std::uint64_t flags = 0, void* claim = context(1));

  Owned<fid_av> addresses;
  Owned<fid_cq> queue;
  Owned<fid_cq> receive_queue;  // with Options::two_queues
  Owned<fid_cntr> counter;
  Owned<fid_ep> endpoint;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  const Node* partner = nullptr;  // in this thread: waiting here drives it too

 private:
  void collect();

  std::deque<Entry> taken_;
};

// Two nodes that know each other.
struct Pair {
  explicit Pair(const Options& both = {}) : Pair(both, both) {}
  Pair(const Options& of_first, const Options& of_second);
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;

  Node first;
  Node second;
};

// Moves one message, so that the link is up and what was sent before has arrived.
void greet(Node& sender, Node& receiver);

inline constexpr std::uint64_t sent = FI_SEND | FI_MSG;
inline constexpr std::uint64_t received = FI_RECV | FI_MSG;
inline constexpr std::uint64_t sent_tagged = FI_SEND | FI_TAGGED;
inline constexpr std::uint64_t received_tagged = FI_RECV | FI_TAGGED;

// Confines the domains that a test opens to one rail.
class OverEachRail : public testing::TestWithParam<std::string> {
 public:
  OverEachRail();
  ~OverEachRail() override;
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a name
#define OVER_EACH_RAIL(suite)                                      \
  using suite = OverEachRail;                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("shm", "tcp"), \
                           [](const auto& rail) { return rail.param; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace polyrail::test
