// The objects behind the handles. Each extends the struct that its user sees.
#pragma once

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <thread>

#include "models/rdma/controls.h"
#include "models/rdma/pooled.h"

namespace polyrail::test::rdma::model {

using Clock = std::chrono::steady_clock;
using GidBytes = std::array<std::uint8_t, 16>;

struct Context;
struct Device;
struct Domain;
struct QueuePair;
struct Region;

struct PortState {
  Device* device = nullptr;
  PortSpec spec{};
  std::uint8_t number = 1;
  std::uint8_t subnet = 0;
  std::uint16_t place = 0;  // on the subnet; the LID of InfiniBand
  bool cut = false;
  bool held = false;
  bool holds_reads = false;
  bool fails_receive = false;
  std::optional<Fault> fault{};
  std::set<const PortState*> answered{};  // EFA tells these from peers that never did
};

struct Device : ibv_device {
  DeviceSpec spec{};
  std::uint64_t guid = 0;
  std::deque<PortState> ports{};
  Counters counters{};
  Held held{};
  bool failed = false;
  std::map<std::uint32_t, Region*> regions{};
  std::map<std::uint32_t, QueuePair*> pairs{};
  std::uint32_t last_pair = 0x40;
  std::set<std::uint16_t> freed_handle_numbers{};
  std::uint16_t next_handle_number = 0;

  [[nodiscard]] bool efa() const { return spec.fabric == Fabric::efa; }
};

// Events behind a descriptor, which is readable while there are any.
class EventQueue {
 public:
  EventQueue();
  ~EventQueue();
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }
  void push(const ibv_async_event& event);
  std::optional<ibv_async_event> pop();
  // As the kernel does with the unread events of an object that is destroyed.
  void forget(const void* object);

 private:
  void settle();

  int descriptor_;
  Fifo<ibv_async_event> events_;
};

struct Context : verbs_context {
  Device* device = nullptr;
  EventQueue events{};
  std::size_t children = 0;
};

// What destroying an object has to wait for.
struct Owned {
  Context* owner = nullptr;
  std::size_t children = 0;
  std::size_t unacknowledged = 0;

  [[nodiscard]] Device& nic() const { return *owner->device; }
};

// What all of EFA's address handles with one domain and one GID share.
struct KnownPeer {
  std::uint16_t number = 0;
  std::size_t handles = 0;
  std::uint32_t receives_before_known = 0;
};

struct Domain : ibv_pd, Owned {
  std::map<GidBytes, KnownPeer> peers{};
};

struct DeviceMemory : ibv_dm, Owned {
  std::vector<std::byte> bytes{};
};

// A run of a region's bytes.
struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;
  std::byte* data = nullptr;
  std::shared_ptr<void> mapping{};  // of a GPU's memory
  const std::atomic<bool>* freed = nullptr;
};

struct Region : ibv_mr, Owned {
  std::uint64_t start = 0;  // as requests address it
  unsigned access = 0;
  std::vector<Extent> extents{};
  DeviceMemory* device_memory = nullptr;
  std::size_t locked_bytes = 0;  // 0 unless it is host memory
  bool stale = false;            // its addresses lead to other pages by now
  bool read_only = false;        // its first page was, when it was pinned
};

struct Channel : ibv_comp_channel, Owned {
  EventQueue events{};
};

struct Completion {
  ibv_wc seen{};
  QueuePair* pair = nullptr;  // null once that is destroyed
  bool of_receive = false;
  std::uint32_t slots = 1;  // that polling it gives back
  GidBytes source{};
};

struct CompletionQueue : ibv_cq_ex, Owned {
  // struct efadv_cq, with what later releases append to it.
  struct Extension : efadv_cq {
    bool (*is_unsolicited)(efadv_cq*) = nullptr;
    CompletionQueue* queue = nullptr;
  } extension{};
  Fifo<Completion> entries{};
  enum class Armed : std::uint8_t { no, solicited, any } armed = Armed::no;
  bool overrun = false;
  std::thread::id poller{};  // from ibv_start_poll to ibv_end_poll
  std::optional<Completion> current{};
};

struct Receive {
  std::uint64_t id = 0;
  List<ibv_sge> parts{};
};

struct Receives {
  Fifo<Receive> posted{};
  std::uint32_t depth = 0;
  std::uint32_t max_parts = 0;
  std::uint32_t used = 0;  // until their completions are polled
};

struct SharedReceives : ibv_srq, Owned {
  Receives receives{};
  std::uint32_t limit = 0;
};

struct Route {
  PortState* from = nullptr;
  std::uint16_t lid = 0;
  bool global = false;
  Gid kind = Gid::gap;
  GidBytes source{};
  GidBytes target{};
};

struct AddressHandle : ibv_ah, Owned {
  Route route{};
};

struct Request {
  std::uint64_t id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  unsigned flags = 0;
  std::uint32_t immediate = 0;
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
  List<ibv_sge> parts{};
  List<std::byte> bytes{};  // in their place, with IBV_SEND_INLINE
  std::uint64_t length = 0;

  // All that its packets say, since they may outlive the queue pair.
  const ibv_ah* handle = nullptr;
  Route route{};
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t source = 0;
  std::uint32_t target = 0;
  std::uint32_t qkey = 0;
  std::uint32_t psn = 0;
  std::uint32_t mtu = 0;
  bool unsolicited = false;

  std::uint64_t sequence = 0;
  std::uint64_t due = 0;  // a turn of the device
  Clock::time_point retry_at{};
  unsigned silences = 0;
  unsigned refusals = 0;
  bool tried = false;
  bool decided = false;      // only the completion is left
  bool needs_answer = true;  // which a cut path would lose
  bool answer_strays = false;
  ibv_wc_status status = IBV_WC_SUCCESS;
  std::uint32_t vendor_error = 0;

  [[nodiscard]] bool is_inline() const { return (flags & IBV_SEND_INLINE) != 0; }
  [[nodiscard]] bool reads() const { return opcode == IBV_WR_RDMA_READ; }
  [[nodiscard]] bool sends() const {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  }
  [[nodiscard]] bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  [[nodiscard]] bool is_held() const {
    return route.from->held || (route.from->holds_reads && reads());
  }
  [[nodiscard]] bool failed() const { return status != IBV_WC_SUCCESS; }
};

struct QueuePair : ibv_qp_ex, Owned {
  Domain* domain = nullptr;
  CompletionQueue* send_queue = nullptr;
  CompletionQueue* receive_queue = nullptr;
  SharedReceives* shared = nullptr;
  // With the state at the device. The one in `qp_base` changes only in calls, as it really does.
  ibv_qp_attr attributes{};
  bool signals_all = false;
  bool unsolicited_writes = false;
  bool inline_writes = false;
  PortState* port = nullptr;
  Route route{};

  Receives receives{};
  Fifo<Request> requests{};
  std::uint32_t used = 0;        // slots of the send queue
  std::uint32_t unreported = 0;  // of those, finished with no completion to give them back yet
  std::uint64_t posted = 0;
  std::uint64_t last_arrival = 0;
  bool active = false;
  bool owes_last_receive_event = false;

  std::thread::id builder{};  // from ibv_wr_start to ibv_wr_complete
  List<Request> batch{};

  [[nodiscard]] ibv_qp_state state() const { return attributes.qp_state; }
  [[nodiscard]] bool can_receive() const {
    return state() == IBV_QPS_RTR || state() == IBV_QPS_RTS;
  }
  [[nodiscard]] Receives& inbox() { return shared != nullptr ? shared->receives : receives; }
};

}  // namespace polyrail::test::rdma::model
