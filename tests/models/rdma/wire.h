// What the devices do with posted work.
//
// They work in turns. Every poll is a turn, and a thread takes turns while nobody polls. Nothing
// happens at posting: a request reads its data and lands some turns later, and completes some turns
// after that, by the seed.
#pragma once

#include "models/rdma/objects.h"
#include "models/rdma/pages.h"

namespace polyrail::test::rdma::model {

inline constexpr std::uint32_t psn_mask = 0xff'ffff;
inline constexpr std::uint8_t for_ever = 7;  // as rnr_retry
inline constexpr std::uint16_t unknown_sender = 0xffff;

namespace efa_error {
enum : std::uint32_t {
  flushed = 1,
  internal = 2,
  bad_operation = 3,
  bad_handle = 4,
  bad_local_key = 5,
  too_long = 6,
  bad_address = 7,
  reset = 8,
  no_such_pair = 9,
  not_ready = 10,
  receive_too_short = 11,
  bad_status = 12,
  stopped_answering = 13,
  unknown_peer = 14,
  never_answered = 15,
  feature_mismatch = 18,
};
}

inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << static_cast<unsigned>(mtu); }

// wire.cpp
void start_device();
void wake_device();
void take_turn();
// The pair has something to do.
void activate(QueuePair& pair);
// It is reset or destroyed.
void withdraw(QueuePair& pair);
// Puts it in the state ERR. Its work is flushed in the next turn.
void stop(QueuePair& pair);
std::uint64_t later_turn(const QueuePair& pair);
// Whether the request's next step has come. If not, a turn is taken when it does.
bool is_due(const Request& request);
void retry_after(Request& request, std::chrono::nanoseconds time);
// Leaves only the completion to do. A status that is already a failure stays.
void decide(Request& request, ibv_wc_status status, bool needs_answer);
void fail_on_efa(Request& request, std::uint32_t vendor_error);
// Applies the port's fault to a request that is tried for the first time.
void inject_fault(Request& request);
// Reports the request's end.
void finish(QueuePair& pair, const Request& request);
// If the request is held on its way, a copy of it will land whatever becomes of the original.
void make_stray(const QueuePair& pair, Request& request);
void land_strays(const PortState& port);

// landing.cpp
enum class Landing : std::uint8_t { done, not_ready, no_access, receive_too_short, bad_receive };
// The request's own memory. False if a key is bad.
bool gather(const QueuePair& pair, Request& request, Pieces& pieces);
// Null unless the port has a pair of the request's number and type that can receive.
QueuePair* target_of(const Request& request, const PortState& port);
// Carries out the request at its target. Of a read it only checks the key.
Landing land(const Request& request, const Pieces& data, QueuePair& target);
// Moves the bytes of a read.
bool fetch(const Request& request, const Pieces& into, const QueuePair& target);
void fail_receive(QueuePair& pair, std::uint64_t id, ibv_wc_status status);
// Fills the fields that the manual leaves undefined with what misleads most.
void garble(Completion& completion, bool efa);

// connected.cpp and datagrams.cpp
std::uint32_t psn_after(const Request& request);
void advance_connected(QueuePair& pair);
void advance_datagrams(QueuePair& pair);
void arrive_connected(Request& request, const Pieces& data, const PortState& port);
void arrive_datagram(Request& request, const Pieces& data, const PortState& port);

}  // namespace polyrail::test::rdma::model
