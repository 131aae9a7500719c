// A queue pair's beginning and end.
#include "rail/verbs/rc_link.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include "os/signals.h"

namespace polyrail::rail::verbs {
namespace {

using std::chrono::milliseconds;

constexpr int most_reads_at_once = 16;
constexpr std::uint32_t packet_number_mask = 0xff'ffff;
// 67 ms for each of eight tries. The engine moves a link's work long before that.
constexpr std::uint8_t ack_timeout = 14;
constexpr std::uint8_t ack_retries = 7;
// A peer with no buffer posted is slow or stopped, and is waited for: 0.64 ms each time, for ever.
constexpr std::uint8_t not_ready_pause = 12;
constexpr std::uint8_t not_ready_retries = 7;

constexpr Duration lingering = milliseconds(200);
// For flushed completions, and for the event that some devices never give.
constexpr Duration flush_patience = milliseconds(250);
constexpr Duration usual_joining = milliseconds(2);

// Throws Error.
void start_queue_pair(ibv_qp* pair, const ibv_ah_attr& way, const wire::packet::Introduction& own,
                      const wire::packet::Introduction& theirs) {
  ibv_qp_attr state{};
  state.ah_attr = way;
  state.path_mtu = static_cast<ibv_mtu>(std::clamp<std::uint8_t>(theirs.mtu, IBV_MTU_256, own.mtu));
  state.dest_qp_num = theirs.queue;
  state.rq_psn = theirs.first_packet & packet_number_mask;
  state.max_dest_rd_atomic = own.reads_in;
  state.min_rnr_timer = not_ready_pause;
  constexpr int to_receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  rdma::must(rdma::change_state(pair, IBV_QPS_RTR, state, to_receive),
             "cannot find the way to the peer's port");
  state.sq_psn = own.first_packet;
  state.max_rd_atomic = std::min(own.reads_in, theirs.reads_in);
  state.timeout = ack_timeout;
  state.retry_cnt = ack_retries;
  state.rnr_retry = not_ready_retries;
  constexpr int to_send = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                          IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
  rdma::must(rdma::change_state(pair, IBV_QPS_RTS, state, to_send), "cannot start a queue pair");
}

}  // namespace

RcLink::RcLink(VerbsIface& iface, const wire::Gid& far_gid)
    : PacketLink(iface, 0), verbs_(iface), pair_(iface.make_queue_pair(inline_bytes_)) {
  rdma::Port& port = iface.site.port;
  const rdma::PortState state = port.state();
  const ibv_device_attr& limits = port.nic.limits();
  const int reads =
      std::min({most_reads_at_once, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom});
  own_ = {.gid = state.gid,
          .capacity = iface.capacity(),
          .queue = pair_->qp_num,
          .first_packet = static_cast<std::uint32_t>(os::random_number()) & packet_number_mask,
          .lid = state.lid,
          .mtu = static_cast<std::uint8_t>(state.mtu),
          .reads_in = static_cast<std::uint8_t>(iface.site.services.settings.rdma ? reads : 0)};
  introduction = std::as_bytes(std::span(&own_, 1));
  longest_loose_ = std::max<std::size_t>(inline_bytes_, sizeof loose_head_) - sizeof loose_head_;
  loose_entries_[0] = {.addr = reinterpret_cast<std::uintptr_t>(&loose_head_),
                       .length = sizeof loose_head_,
                       .lkey = 0};
  loose_request_.sg_list = loose_entries_.data();
  loose_request_.num_sge = static_cast<int>(loose_entries_.size());
  loose_request_.opcode = IBV_WR_SEND;
  loose_request_.send_flags = IBV_SEND_INLINE;
  far_end = rdma::to_string(far_gid);
  traits.advice = "check that the two ports are on one fabric, or name the rails in POLYRAIL_RAILS";
  port.nic.took_last_receive(own_.queue);  // of an earlier owner of the number
  iface.enrol(own_.queue, *this);
}

RcLink::RcLink(VerbsIface& iface, ConstBytes far_introduction) : RcLink(iface, wire::Gid{}) {
  join(far_introduction);
}

RcLink::~RcLink() {
  joining_ = {};
  destroy_pair();
  while (rdma::Slot* const slot = ready_.first()) release(*slot, false);
}

// Any completions that the device keeps name a number and slots that are about to be another's, so
// those are taken first.
void RcLink::destroy_pair() noexcept {
  if (!pair_) return;
  pair_.reset();
  verbs_.forget(own_.queue);
  if (!posted_.empty()) verbs_.reap();
  while (rdma::Slot* const slot = posted_.first()) end_request(*slot, false);
  verbs_.loose -= std::exchange(loose_, 0);
}

// On RoCE the kernel looks for the far port first, and gives up only after a second. The other
// links must not wait for that, so it is done on a thread.
void RcLink::join(ConstBytes far_introduction) {
  if (far_introduction.size() < sizeof own_)
    throw Error(Status::protocol_error, "the peer cannot take a link on its port");
  theirs_ = load<wire::packet::Introduction>(far_introduction.data());
  rdma::Port& port = iface_.site.port;
  far_end = rdma::to_string(theirs_.gid);
  const bool may_block = port.state().fabric == wire::Fabric::roce;
  const os::SignalsBlocked blocked;
  joining_ = std::async(
      may_block ? std::launch::async | std::launch::deferred : std::launch::deferred,
      start_queue_pair, pair_.get(), port.way_to(theirs_.gid, theirs_.lid), own_, theirs_);
  stay_ready();
  if (!is_joining(usual_joining)) end_joining();
}

bool RcLink::is_joining(Duration patience) const {
  return joining_.valid() && joining_.wait_for(patience) == std::future_status::timeout;
}

void RcLink::end_joining() {
  try {
    joining_.get();
    const bool reads = own_.reads_in != 0 && theirs_.reads_in != 0;
    establish(theirs_.capacity, reads ? iface_.site.port.state().max_message : 0);
  } catch (const Error& error) {
    fail(Loss::broken, error.what());
  }
}

void RcLink::take_reply(ConstBytes far_introduction) {
  if (is_established() || joining_.valid() || !is_live()) return;
  try {
    join(far_introduction);
    owes_connected_ = true;
  } catch (const Error& error) {
    fail(Loss::broken, error.what());
  }
}

bool RcLink::poll_rail(Sink& sink) {
  if (is_live() && is_joining({})) {
    verbs_.wake_at(os::now() + usual_joining);
    stay_ready();
    return false;
  }
  if (is_live() && joining_.valid()) end_joining();
  if (!std::exchange(owes_connected_, false) || !is_live()) return false;
  sink.on_opened(*this);
  return true;
}

[[gnu::noinline]] void RcLink::fail_with(const ibv_wc& completion) noexcept {
  if (!is_live()) return;
  std::array<char, 160> why{};
  const auto end =
      fmt::format_to_n(why.data(), why.size(), "{} (vendor error {:#x})",
                       rdma::library().status_text(completion.status), completion.vendor_err);
  fail(Loss::broken, {why.data(), end.out});
}

// A queue pair in the error state neither serves reads nor takes their answers. The flushed
// completions prove that the device has let go of our buffers.
void RcLink::cut_off() noexcept {
  if (cut_off_at_ != never || is_joining({})) return;  // then it has had no request
  cut_off_at_ = os::now();
  if (rdma::change_state(pair_.get(), IBV_QPS_ERR) != 0 ||
      !verbs_.reap_until([&] { return !is_being_written(); }, flush_patience)) {
    destroy_pair();
  }
}

void RcLink::stop_dropped_reads() noexcept {
  fail(Loss::broken, "a read that was no longer wanted did not end");
  cut_off();
}

// Destroying it any sooner could lose the receive buffers whose completions are still to be seen.
bool RcLink::is_spent(Time now) noexcept {
  if (is_joining({})) return false;
  if (cut_off_at_ == never && awaited_ != 0 && now - closed_at_ < lingering) return false;
  cut_off();
  if (!last_lap_ &&
      (iface_.site.port.nic.took_last_receive(own_.queue) || now - cut_off_at_ > flush_patience)) {
    last_lap_ = iface_.receives.laps();
  }
  return last_lap_ && iface_.receives.laps() >= *last_lap_ + 2;
}

}  // namespace polyrail::rail::verbs
