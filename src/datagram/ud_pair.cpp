#include "datagram/ud_pair.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <thread>

#include "base/bytes.h"
#include "memory/walk.h"
#include "os/system.h"
#include "rail/efa/vendor_errors.h"

namespace polyrail::datagram {
namespace {

namespace rdma = rail::rdma;

// Every packet lands after room for a global route header, whether it has one or not.
constexpr std::uint32_t route_header_bytes = 40;
constexpr std::size_t most_sends = 64;
constexpr std::size_t least_buffers = 2;
constexpr Duration wait_for_the_device = std::chrono::milliseconds(100);

std::size_t within_limits(const rdma::Nic& nic, std::size_t receives) {
  const ibv_device_attr& limits = nic.limits();
  const std::size_t depth = nic.efa() != nullptr ? nic.efa()->max_rq_wr : limits.max_qp_wr;
  return std::min({receives, depth, static_cast<std::size_t>(limits.max_cqe)});
}

}  // namespace

// A qkey with its top bit set needs privileges. One receive buffer is the caller's, after take().
UdPair::UdPair(rdma::Port& port, memory::RegistrationCache& cache,
               const rdma::CompletionChannel& channel, const Log& log, std::size_t packet_bytes,
               std::size_t backlog)
    : port_(port),
      log_(log),
      qkey_(static_cast<std::uint32_t>(os::random_number()) >> 1U),
      receive_bytes_(static_cast<std::uint32_t>(route_header_bytes + packet_bytes)),
      outgoing_(cache, packet_bytes, most_sends, least_buffers),
      incoming_(cache, receive_bytes_, within_limits(port.nic, backlog + 1), least_buffers),
      departures_(channel, outgoing_.size()),
      arrivals_(channel, incoming_.size()),
      handles_in_use_(outgoing_.size()),
      spare_(outgoing_.size()) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = departures_.get();
  wanted.recv_cq = arrivals_.get();
  wanted.cap.max_send_wr = static_cast<std::uint32_t>(outgoing_.size());
  wanted.cap.max_recv_wr = static_cast<std::uint32_t>(incoming_.size());
  wanted.cap.max_send_sge = wanted.cap.max_recv_sge = 1;
  wanted.qp_type = IBV_QPT_UD;
  pair_ = rdma::own(rdma::library().create_qp(port.nic.domain(), &wanted),
                    "cannot make a queue pair for datagrams");
  rdma::must(start(), "cannot start the queue pair for datagrams");
  if (incoming_.size() <= backlog) {
    log.write(LogLevel::info, "{}: the device or `ulimit -l` allows a backlog of only {} datagrams",
              port.name, incoming_.size() - 1);
  }
}

UdPair::~UdPair() {
  if (!broken_) await_completions(false);
}

// Brings the queue pair up from the state RESET, in which the device holds no buffer.
int UdPair::start() noexcept {
  spare_.resize(outgoing_.size());
  std::iota(spare_.begin(), spare_.end(), 0);
  std::ranges::fill(handles_in_use_, nullptr);
  posted_receives_ = 0;
  arrived_.reset();
  taken_.reset();
  int error = port_.start_datagrams(pair_.get(), qkey_);
  for (std::size_t index = 0; error == 0 && index < incoming_.size(); ++index) {
    error = post_receive(index);
  }
  return error;
}

int UdPair::post_receive(std::size_t index) noexcept {
  ibv_sge entry{.addr = memory::address_of(incoming_.buffer(index)),
                .length = receive_bytes_,
                .lkey = incoming_.key()};
  ibv_recv_wr request{.wr_id = index, .next = nullptr, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_recv(pair_.get(), &request, &refused);
  if (error == 0) ++posted_receives_;
  return error;
}

std::optional<ibv_wc> UdPair::reap_sends() noexcept {
  std::array<ibv_wc, most_sends> found;  // NOLINT(*-member-init): the device fills it
  const int count = departures_.poll(found);
  if (count < 0) give_up("its completion queue has failed", EIO);
  std::optional<ibv_wc> failed;
  for (const ibv_wc& sent : std::span(found).first(std::max(count, 0))) {
    handles_in_use_[sent.wr_id].reset();
    spare_.push_back(sent.wr_id);
    const bool remote = port_.nic.efa() != nullptr && !rail::efa::is_local(sent);
    if (sent.status != IBV_WC_SUCCESS && !remote && !failed) failed = sent;
  }
  return failed;
}

// EFA takes no request that is unsignalled.
Status UdPair::send(const UdTarget& to, ConstBytes packet) noexcept {
  if (!broken_ && spare_.size() < outgoing_.size()) {
    if (const std::optional<ibv_wc> failed = reap_sends()) restart(*failed);
  }
  if (broken_) return Status::device_error;
  if (spare_.empty()) return Status::busy;
  const std::size_t index = spare_.back();
  std::byte* const buffer = outgoing_.buffer(index);
  copy_bytes(buffer, packet.data(), packet.size());
  ibv_sge entry{.addr = memory::address_of(buffer),
                .length = static_cast<std::uint32_t>(packet.size()),
                .lkey = outgoing_.key()};
  ibv_send_wr request{};
  request.wr_id = index;
  request.sg_list = &entry;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.ud = {.ah = to.handle->get(), .remote_qpn = to.queue_pair, .remote_qkey = to.qkey};
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(pair_.get(), &request, &refused); error != 0) {
    if (error == ENOMEM) return Status::busy;
    give_up("it takes no send", error);
    return Status::device_error;
  }
  handles_in_use_[index] = to.handle;
  spare_.pop_back();
  return Status::ok;
}

bool UdPair::has_packet() noexcept {
  if (taken_ && !broken_) {
    const int error = post_receive(*std::exchange(taken_, std::nullopt));
    if (error != 0) give_up("it takes no receive", error);
  }
  if (arrived_ || broken_) return !broken_;
  ibv_wc found{};
  const int count = arrivals_.poll({&found, 1});
  if (count < 0) give_up("its completion queue has failed", EIO);
  if (count <= 0) return false;
  --posted_receives_;
  if (found.status == IBV_WC_SUCCESS) {
    arrived_ = found;
  } else {
    restart(found);
  }
  return arrived_.has_value();
}

std::optional<ConstBytes> UdPair::take() noexcept {
  if (!has_packet()) return std::nullopt;
  const ConstBytes landed(incoming_.buffer(arrived_->wr_id), arrived_->byte_len);
  taken_ = std::exchange(arrived_, std::nullopt)->wr_id;
  return landed.subspan(std::min<std::size_t>(route_header_bytes, landed.size()));
}

void UdPair::await_completions(bool of_receives_too) noexcept {
  const Time deadline = os::now() + wait_for_the_device;
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    reap_sends();
    for (ibv_wc flushed{}; of_receives_too && arrivals_.poll({&flushed, 1}) > 0;)
      --posted_receives_;
    const bool done =
        spare_.size() == outgoing_.size() && (!of_receives_too || posted_receives_ == 0);
    if (done || broken_ || os::now() >= deadline) return;
  }
}

// All requests are flushed first: a completion that came after the reset would name a buffer that
// is posted again.
void UdPair::restart(const ibv_wc& failed) noexcept {
  log_.write(std::exchange(restarted_before_, true) ? LogLevel::info : LogLevel::warn,
             "{}: a datagram failed ({}, vendor error {}); restarting the queue pair, which loses "
             "those in it",
             port_.name, rdma::library().status_text(failed.status), failed.vendor_err);
  port_.nic.take_events();
  int error = rdma::change_state(pair_.get(), IBV_QPS_ERR);
  if (error == 0) {
    await_completions(true);
    error = rdma::change_state(pair_.get(), IBV_QPS_RESET);
  }
  // Not every device clears its completion queues at a reset.
  for (rdma::CompletionQueue* const queue : {&departures_, &arrivals_}) {
    for (ibv_wc late{}; error == 0 && queue->poll({&late, 1}) > 0;) {
    }
  }
  if (error == 0) error = start();
  if (error != 0) give_up("it cannot be restarted", error);
}

void UdPair::give_up(const char* what, int error) noexcept {
  if (std::exchange(broken_, true)) return;
  log_.write(LogLevel::error, "{}: the queue pair for datagrams is lost, as {}: {}", port_.name,
             what, std::strerror(error));
}

}  // namespace polyrail::datagram
