// What a test may ask of the model of libibverbs and libefa. Everything happens in one process.
//
// A test links `polyrail_rdma_model`, so that a later dlopen of either soname finds the model. A
// whole program gets it through LD_LIBRARY_PATH, with the devices that RDMA_MODEL lists, as in
// "infiniband,roce,efa". There, a violation ends the process.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace polyrail::test::rdma {

enum class Fabric : std::uint8_t { infiniband, roce, efa };

// An entry of a RoCE port's table. The addresses follow from the subnet and the port's place on it:
// 10.<subnet>.0.<place>, fd00:0:0:<subnet>::<place>, and one in fe80::/64.
enum class Gid : std::uint8_t {
  gap,
  v1_link_local,
  v2_link_local,
  v1_ipv4,
  v2_ipv4,
  v1_ipv6,
  v2_ipv6
};

struct PortSpec {
  // Ports reach each other only on the same subnet. As in real ones, every InfiniBand subnet has
  // the default prefix and counts its LIDs from 1.
  std::string subnet = "a";
  bool up = true;
  ibv_mtu mtu = IBV_MTU_4096;
  bool needs_global_route = false;  // of InfiniBand; RoCE always does
  std::vector<Gid> gids = {Gid::v1_link_local, Gid::v2_link_local, Gid::v1_ipv4, Gid::v2_ipv4};
};

struct EfaSpec {
  bool read = true;
  bool write = true;
  bool rnr_retry = true;
  bool source_gid = true;
  bool unsolicited_writes = false;
  bool notifications = true;  // whether a completion queue may have a channel
  std::uint32_t max_message = 8928;
  std::uint32_t max_rdma = 1U << 30U;
  std::uint32_t send_depth = 4096;
  std::uint32_t receive_depth = 32768;
  std::uint16_t wide_inline = 32;  // 80 on the newest devices
  // A request may fall behind later ones by this many turns of the device. 0 keeps the order.
  std::uint32_t disorder = 6;
  // So many receives still name their sender 0xFFFF after its address handle is made.
  std::uint32_t receives_before_known = 1;
  bool reuses_handle_numbers = true;
  bool local_errors_end_queue_pair = true;  // vendor errors 2 to 6
  std::uint32_t wrong_qkey_error = 9;
  std::chrono::microseconds timeout{200'000};  // until vendor error 13 or 15
};

struct DeviceSpec {
  Fabric fabric = Fabric::infiniband;
  std::string host{};
  std::string name{};  // if empty, mlx5_<n> or efa_<n>, counted on each host
  std::vector<PortSpec> ports = {PortSpec{}};
  std::uint32_t max_regions = 1U << 18U;
  std::uint64_t max_region_bytes = std::uint64_t{1} << 40U;
  std::uint32_t max_queue_pairs = 1U << 17U;
  std::uint32_t max_address_handles = 1U << 15U;
  bool dmabuf = true;

  // Not for EFA.
  std::uint32_t max_message = 1U << 30U;
  std::uint32_t max_inline = 188;
  std::uint32_t max_depth = 32768;
  std::uint8_t max_reads = 16;
  std::size_t device_memory = 128 * 1024;  // 0 for a device without the feature
  std::size_t device_memory_taken = 0;     // by other processes

  EfaSpec efa{};
};

struct Port {
  int device = 0;  // as add_device returned it
  int number = 1;
};

// How requests that leave a port are to fail.
struct Fault {
  ibv_wc_status status = IBV_WC_RETRY_EXC_ERR;  // on EFA it follows from the vendor error
  std::uint32_t vendor_error = 0;
  bool delivered = false;  // the request has its effect at the peer, and fails all the same
  std::uint64_t after = 0;
  std::uint64_t times = 1;
  bool only_reads = false;
};

// What a device has done since it was added.
struct Counters {
  std::uint64_t doorbells = 0;  // of send queues
  std::uint64_t requests = 0;   // sends, reads and writes
  std::uint64_t signalled = 0;
  std::uint64_t sends = 0;
  std::uint64_t inline_sends = 0;
  std::uint64_t device_memory_sends = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t written_bytes = 0;
  std::uint64_t largest_transfer = 0;  // of reads and writes
  std::uint64_t receive_doorbells = 0;
  std::uint64_t receives = 0;   // posted
  std::uint64_t not_ready = 0;  // times that a peer had no receive for a request of this device
  std::uint64_t overtaken = 0;  // requests that arrived after a later one
  std::uint64_t unknown_senders = 0;
  std::uint64_t failed_requests = 0;  // flushed ones too
  std::uint64_t notifications = 0;
  std::uint64_t registrations = 0;
  std::uint64_t dmabuf_registrations = 0;
  std::uint64_t address_handles = 0;
  std::uint64_t queue_pairs = 0;
};

// What exists on a device now.
struct Held {
  std::size_t contexts = 0;
  std::size_t regions = 0;
  std::size_t locked_bytes = 0;
  std::size_t queue_pairs = 0;
  std::size_t address_handles = 0;
  std::size_t device_memory = 0;
  std::size_t unfinished_requests = 0;

  friend bool operator==(const Held&, const Held&) = default;
};

// A region that any connected peer can read, given its key and its addresses.
struct Readable {
  std::uint64_t iova = 0;
  std::size_t length = 0;
  const void* host = nullptr;  // where it starts; null for a dmabuf
};

class Controls {
 public:
  // Removes all devices, faults and limits. A context that is still open is a violation.
  virtual void reset(std::uint64_t seed = 1) = 0;
  virtual int add_device(const DeviceSpec& spec) = 0;
  // Lists of devices made from now on, by any thread, show this host's. At first it is "".
  virtual void enter_host(const std::string& host) = 0;
  // For each host, charged in whole pages and again for each overlap.
  virtual void limit_locked_memory(std::size_t bytes) = 0;
  // Multiplies every timeout and every wait for a receiver.
  virtual void scale_time(double factor) = 0;

  // Packets from and to the port vanish, and no event says so.
  virtual void cut(Port port) = 0;
  virtual void mend(Port port) = 0;
  // The same, with the port's state and its event. EFA has neither.
  virtual void take_down(Port port) = 0;
  virtual void bring_up(Port port) = 0;
  // The port gets another LID or other GIDs, with the event.
  virtual void renumber(Port port) = 0;
  // Requests that leave the port stay on their way, and do not time out unless the path is cut too.
  // Sends and writes land at the release even if their queue pair has failed or gone by then.
  virtual void hold(Port port) = 0;
  // The same for reads alone, and on a reliable connection for what is posted after one.
  virtual void hold_reads(Port port) = 0;
  virtual void release(Port port) = 0;

  virtual void fail_requests(Port port, const Fault& fault) = 0;
  // The next message that arrives fails its receive, and with it the queue pair.
  virtual void fail_receive(Port port) = 0;
  // IBV_EVENT_QP_FATAL for all queue pairs of the port.
  virtual void fail_queue_pairs(Port port) = 0;
  // IBV_EVENT_DEVICE_FATAL. All work is flushed, and making anything new gives EIO.
  virtual void fail_device(int device) = 0;
  // Lets `after` calls pass, and has the next `times` do nothing and fail with `error`. Functions
  // go by the names in their manual pages: "ibv_post_send", "ibv_reg_dm_mr", "ibv_wr_complete".
  // "ibv_reg_mr", "ibv_create_cq" and "ibv_create_qp" cover their variants, efadv's too.
  virtual void fail_call(const std::string& function, int error, std::uint64_t after = 0,
                         std::uint64_t times = UINT64_MAX) = 0;
  // Giving a queue pair its far end takes so long, as on RoCE while the kernel looks for that port.
  virtual void slow_down_joining(std::chrono::milliseconds time) = 0;
  // Ends what fail_call and fail_requests began, and returns how many failures there were.
  virtual std::uint64_t stop_failing() = 0;

  [[nodiscard]] virtual std::uint64_t calls(const std::string& function) const = 0;
  [[nodiscard]] virtual Counters counters(int device) const = 0;
  [[nodiscard]] virtual Held held(int device) const = 0;
  [[nodiscard]] virtual std::vector<Readable> readable(int device) const = 0;
  // What a real device leaves undefined or hangs on, since the last call. They outlast a reset.
  [[nodiscard]] virtual std::vector<std::string> take_violations() = 0;

 protected:
  ~Controls() = default;
};

[[gnu::visibility("default")]] Controls& controls();
// A function `Controls* ()`, for a program that loads the model by itself.
inline constexpr const char* controls_symbol = "rdma_model_controls";

}  // namespace polyrail::test::rdma
