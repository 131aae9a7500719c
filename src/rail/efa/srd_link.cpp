// An EFA link's beginning and end, and the order of its packets.
#include "rail/efa/srd_link.h"

#include <polyrail/status.h>

#include "rail/efa/vendor_errors.h"

namespace polyrail::rail::efa {
namespace {

using wire::packet::Kind;

// Beyond the window, so many early packets are kept, since some need no credit.
constexpr std::size_t most_early_signals = 256;
constexpr Duration last_resends = std::chrono::milliseconds(200);

}  // namespace

SrdLink::SrdLink(EfaIface& iface, const wire::RdmaPort& far_port, std::uint64_t connection)
    : PacketLink(iface, sizeof(wire::packet::Route)),
      efa_(iface),
      handle_(iface.site.port, far_port.gid, 0),
      far_queue_(far_port.queue),
      far_qkey_(far_port.qkey),
      connection_(connection) {
  introduction = std::as_bytes(std::span(&own_, 1));
  far_end = rdma::to_string(far_port.gid);
  traits.advice = security_group_advice;
  const Sender sender{.handle = handle_.number(), .queue = static_cast<std::uint16_t>(far_queue_)};
  if (!iface.addresses.add(sender, connection, *this))
    throw Error(Status::protocol_error, "another link has that connection");
}

SrdLink::~SrdLink() { efa_.addresses.remove(connection_, *this); }

void SrdLink::dial(std::uint64_t identity) noexcept {
  target_ = identity;
  owes_opening_ = !send_opening();
  if (owes_opening_) stay_ready();
}

bool SrdLink::send_opening() noexcept {
  told_lender_ = efa_.read_queue();
  const wire::packet::Opening own{.target = target_.value_or(0),
                                  .gid = efa_.gid,
                                  .qkey = efa_.packets().qkey(),
                                  .reads = efa_.reads() != nullptr ? 1U : 0U,
                                  .lender = told_lender_,
                                  .capacity = efa_.capacity()};
  if (!send_signal(target_ ? Kind::open : Kind::opened, std::as_bytes(std::span(&own, 1))))
    return false;
  flush();
  return true;
}

// The far end sends nothing more until it has our answer.
void SrdLink::take_opening(Sink& sink, ConstBytes packet) {
  constexpr std::size_t head = sizeof(wire::packet::Head);
  if (packet.size() < head + sizeof(wire::packet::Opening) ||
      load<Kind>(packet.data()) != (target_ ? Kind::opened : Kind::open)) {
    return fail(Loss::broken, "it did not open the link");
  }
  const auto theirs = load<wire::packet::Opening>(&packet[head]);
  far_lender_ = theirs.lender;
  const bool reads = theirs.reads != 0 && efa_.reads() != nullptr;
  establish(theirs.capacity, reads ? efa_.site.port.nic.efa()->max_rdma_size : 0);
  if (target_) {
    if (is_live()) sink.on_opened(*this);
    return;
  }
  owes_opening_ = is_live() && !send_opening();
  if (owes_opening_) stay_ready();
  sink.on_opened(*this);
}

[[gnu::noinline]] bool SrdLink::take_out_of_step(Sink& sink, std::uint32_t sequence,
                                                 ConstBytes packet) {
  if (is_closed() || static_cast<std::int32_t>(sequence - next_in_) < 0) return true;
  if (sequence != next_in_ || early_.contains(sequence)) {
    if (early_.size() >= efa_.capacity().window + most_early_signals) {
      fail(Loss::broken, "it sent far beyond a packet that is missing");
    } else {
      early_.try_emplace(sequence, packet.begin(), packet.end());
    }
    in_step_ = false;
    return true;
  }
  ++next_in_;
  bool more = true;
  if (is_established()) {
    more = take_packet(sink, packet);
  } else if (is_live()) {
    take_opening(sink, packet);
  }
  sated_ = !more || !take_early_packets(sink);
  if (sated_) stay_ready();
  return !sated_;
}

// Returns whether the sink wants more.
bool SrdLink::take_early_packets(Sink& sink) {
  bool more = true;
  while (more && is_established() && !is_closed() && early_.contains(next_in_))
    more = take_packet(sink, early_.extract(next_in_++).mapped());
  in_step_ = early_.empty() && is_established();
  if (!more && early_.contains(next_in_)) stay_ready();
  return more;
}

bool SrdLink::poll_rail(Sink& sink) {
  const std::uint32_t before = next_in_;
  if (std::exchange(sated_, false)) {
    stay_ready();
  } else if (!in_step_) {
    take_early_packets(sink);
  }
  if (!stranded_.empty()) {
    if (os::now() >= stranded_until_) fail(Loss::broken, "the peer's device serves no reads");
    efa_.wake_at(stranded_until_);
  }
  if (!is_live()) return true;
  if (owes_opening_) owes_opening_ = !send_opening();
  const bool resent = resend_if_due();
  if (owes_opening_ || !refused_.empty()) stay_ready();
  return resent || next_in_ != before;
}

void SrdLink::before_loan() {
  const wire::packet::QueuePair current = efa_.read_queue();
  if (current == told_lender_) return;
  if (efa_.reads() == nullptr) return fail(Loss::broken, "its port can no longer be read");
  send_message(Kind::moved, std::as_bytes(std::span(&current, 1)));
  told_lender_ = current;
}

void SrdLink::on_moved(const wire::packet::QueuePair& far_lender) noexcept {
  far_lender_ = far_lender;
  post_reads(stranded_);
}

void SrdLink::on_reads_replaced() noexcept {
  reading_.for_each([&](const rdma::Slot& slot) { count_awaited(slot, false); });
  fresh_reads_.take_all(reading_);
  fresh_reads_.take_all(stranded_);
  post_reads(fresh_reads_);
  if (!is_live() || !has_loans()) return;
  try {
    before_loan();
    flush();
  } catch (const std::bad_alloc&) {
    fail(Loss::broken, "out of memory");
  }
}

void SrdLink::cut_off() noexcept {
  for (Slots* const waiting : {&refused_, &stranded_, &fresh_reads_}) drop_all(*waiting);
  if (has_loans() || is_being_written() || efa_.reads_failed) efa_.replace_reads();
}

// Its address handle has to outlast its requests, however long the device takes to give up.
bool SrdLink::is_spent(Time now) noexcept {
  if (efa_.reads_failed) efa_.replace_reads();
  drop_all(stranded_);
  if (now - closed_at_ > last_resends) drop_all(refused_);
  resend_if_due();
  return is_idle();
}

}  // namespace polyrail::rail::efa
