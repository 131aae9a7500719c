// A device with one of everything, in plain verbs, for the tests of the model itself.
#pragma once

#include <infiniband/efadv.h>

#include <span>

#include "models/rdma/fixture.h"
#include "support/pattern.h"

namespace polyrail::test::rdma {

inline constexpr unsigned all_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

struct Node {
  static constexpr std::uint32_t depth = 64;
  static constexpr std::uint32_t qkey = 77;

  // The pair is RC, or SRD on EFA, unless it is for datagrams.
  explicit Node(DeviceSpec spec = {}, bool datagrams = false);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  void make_pair();
  [[nodiscard]] ibv_ah_attr address_of(const Node& peer) const;
  // Of an RC pair, sets the sequence number that it expects. Its own starts at 0.
  void aim_at(const Node& peer, std::uint8_t rnr_retry = 7, std::uint32_t psn = 0);

  [[nodiscard]] ibv_sge part(std::size_t offset, std::size_t size) const;
  [[nodiscard]] std::span<std::byte> at(std::size_t offset, std::size_t size);
  int receive(std::size_t offset, std::size_t size);
  // The id is the address. A read or a write goes to the start of the peer's memory.
  int post(ibv_sge data, ibv_wr_opcode opcode = IBV_WR_SEND, unsigned flags = IBV_SEND_SIGNALED);
  // Adds to an open batch.
  void build(ibv_sge data, ibv_wr_opcode opcode = IBV_WR_SEND, unsigned flags = IBV_SEND_SIGNALED);
  ibv_wc next();
  // Whether many turns of the device bring no completion.
  bool is_quiet();
  // Waits for the next one, and acknowledges it.
  ibv_event_type event();

  Fabric fabric;
  ibv_qp_type type;
  Port port;
  Buffer memory = Buffer(64 * kib);
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_mr* mr = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq_ex* cq_ex = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
  ibv_ah* ah = nullptr;

  std::uint32_t peer_number = 0;
  ibv_sge peer_memory{};
};

void connect(Node& one, Node& other);
bool is_readable(int descriptor, int milliseconds = 0);
// Exactly one, which has these words.
void expect_violation(const char* words);

}  // namespace polyrail::test::rdma
