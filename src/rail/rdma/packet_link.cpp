// A link's beginning, its turn, its health and its end.
#include "rail/rdma/iface.h"

namespace polyrail::rail::rdma {
namespace {

// Longer reads would leave the link with nothing to show for too long, on a busy fabric.
constexpr std::size_t longest_read_wanted = std::size_t{512} << 10U;
// A link is probed this often if it has nothing else for the far device to answer.
constexpr Duration between_probes = std::chrono::milliseconds(250);
// A longer round trip is more likely a pause of this process.
constexpr Duration longest_round_trip = std::chrono::milliseconds(100);
constexpr Duration doubtful_silence = std::chrono::milliseconds(50);

}  // namespace

PacketLink::PacketLink(Iface& iface, std::size_t head_at)
    : Link(link_traits),
      iface_(iface),
      head_at_(head_at),
      report_after_(static_cast<std::uint16_t>((iface.capacity().window + 3) / 4)) {
  traffic = &iface.site.traffic;
  node = iface.site.port.nic.node();
}

void PacketLink::establish(const wire::packet::Capacity& theirs,
                           std::size_t longest_read) noexcept {
  if (theirs.packet_bytes < wire::packet::least_bytes ||
      theirs.window - 1 >= wire::packet::max_window) {
    fail(Loss::broken, "the far end has impossible buffers");
    return;
  }
  body_bytes_ = std::min(theirs.packet_bytes, iface_.capacity().packet_bytes) - head_at_ -
                sizeof(wire::packet::Head);
  window_ = static_cast<std::uint16_t>(theirs.window);
  longest_read_ = std::min(longest_read, longest_read_wanted);
  if (longest_read_ != 0) lender = &iface_.lender;
}

void PacketLink::stay_ready() noexcept { iface_.ready_list.include(*this); }

bool PacketLink::poll(Sink& sink) {
  if (closed_) return false;
  bool worked = poll_rail(sink);
  if (failure_ && !closed_) {
    if (Hook<Ready>::listed() || iface_.receives.laps() < failure_->lap + 2) {
      stay_ready();
    } else {
      sink.on_lost(*this, failure_->loss, failure_->why);
      close();
    }
    return true;
  }
  if (std::exchange(told_of_carrier_, iface_.has_carrier()) != told_of_carrier_ && is_live())
    sink.on_changed(*this);
  worked |= end_fetches(sink);
  if (is_live()) worked |= ask_for_reads(sink);
  if (!is_live()) return true;
  worked |= send_from_outbox();
  const bool owes = static_cast<std::uint16_t>(taken_ - reported_) >= report_after_;
  if ((owes && !send_signal(wire::packet::Kind::credit)) || !fetches_.empty()) stay_ready();
  flush();
  return worked;
}

void PacketLink::withdraw(std::uint64_t owner) noexcept {
  if (arriving_.landing.owner == owner) {
    arriving_.landing.drop();
    arriving_.parts.reset();
  }
  if (!fetches_.empty()) drop_fetches(owner);
  try {
    outbox_.withdraw(owner);
  } catch (const std::bad_alloc&) {
    fail(Loss::broken, "out of memory");
  }
}

void PacketLink::begin_timing() noexcept { timed_from_ = os::now(); }

[[gnu::noinline]] void PacketLink::end_timing() noexcept {
  round_trip_ = std::min(os::now() - std::exchange(timed_from_, never), longest_round_trip);
  if (least_round_trip_ == Duration::zero() || round_trip_ < least_round_trip_)
    least_round_trip_ = round_trip_;
}

// What was sent with no completion is confirmed by that of a probe. A link that is idle, or only
// waits for the peer, is healthy for as long as the far device answers.
Health PacketLink::health(Time now, bool /*in_doubt*/) {
  const bool drained = slots_ == 0 && !has_unconfirmed() && outbox_.empty() && loans_.empty();
  const bool due = ((slots_ != 0 || has_unconfirmed()) && ready_.empty()) ||
                   round_trip_ == Duration::zero() || now >= probe_at_;
  if (std::exchange(answered_, false)) waiting_since_ = never;
  if (due && awaited_ == 0 && is_established() && is_live()) {
    probe_at_ = now + between_probes;
    begin_timing();
    probe();
    flush();
  }
  // Links to stopped peers may hold all the slots. Then another rail has to take over.
  const bool starved = slots_ == 0 && iface_.slots.spare() == 0;
  waiting_since_ = awaited_ != 0 || starved ? std::min(waiting_since_, now) : never;
  const Duration silence = now - std::min(waiting_since_, now);
  silent_ = silence >= doubtful_silence + (4 * round_trip_);
  return {.silence = silence,
          .round_trip = round_trip_,
          .least_round_trip = least_round_trip_,
          .no_carrier = !iface_.has_carrier(),
          .drained = drained};
}

void PacketLink::fail(Loss loss, std::string_view why) noexcept {
  if (!is_live()) return;
  failure_.emplace(Failure{.loss = loss, .why = {}, .lap = iface_.receives.laps()});
  try {
    failure_->why = why;
  } catch (const std::bad_alloc&) {
    failure_->why = "out of memory";  // short enough to need none
  }
  short_frame_ = 0;
  outbox_.discard();
  stay_ready();
}

// What a silent link holds must not arrive once the path is back: its sender may have been told
// that it failed.
void PacketLink::close() noexcept {
  if (closed_) return;
  const bool orderly = is_established() && !failure_ && !silent_;
  // A chunk's memory may be the caller's again already, and what follows it cannot go without it.
  if (orderly && !outbox_.has_chunk()) send_from_outbox();
  if (orderly) {
    send_signal(wire::packet::Kind::close);
    probe();  // the last packets may have no completion of their own to wait for
  }
  flush();
  closed_ = true;
  closed_at_ = os::now();
  short_frame_ = 0;
  outbox_.discard();
  arriving_.landing.drop();
  arriving_.parts.reset();
  for (Fetch& fetch : fetches_) fetch.landing.parts.clear();
  if (!orderly || has_loans() || is_being_written()) cut_off();
  loans_.clear();
  for (Fetch& fetch : fetches_) fetch.landing.pins = {};
  leave<Held>(*this);
  iface_.retire(*this);
}

}  // namespace polyrail::rail::rdma
