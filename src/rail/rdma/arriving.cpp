// A link's packets on their way in, put together again as messages.
#include "rail/rdma/iface.h"

namespace polyrail::rail::rdma {
namespace {

using wire::packet::Kind;

// Whether a message of this kind can be so long.
bool is_possible(Kind kind, std::size_t length) noexcept {
  constexpr std::size_t extent = sizeof(wire::packet::Extent);
  const std::size_t after_chunk = length - sizeof(wire::Chunk);  // wraps if there is less
  switch (kind) {
    case Kind::frame:
      return length <= wire::max_frame_bytes;
    case Kind::chunk:
      return after_chunk - 1 < wire::max_chunk_bytes;
    case Kind::loan:
      return after_chunk % extent == 0 && (after_chunk / extent) - 1 < max_lent_parts;
    case Kind::fetched:
      return length == sizeof(std::uint32_t);
    case Kind::moved:
      return length == sizeof(wire::packet::QueuePair);
    default:
      return false;
  }
}

}  // namespace

// Nothing that follows can be trusted to start a message.
[[gnu::noinline]] bool PacketLink::refuse(std::string_view why) noexcept {
  fail(Loss::malformed, why);
  arriving_.kind = Kind::close;
  arriving_.left = SIZE_MAX;
  return true;
}

[[gnu::noinline]] bool PacketLink::take_other_packet(Sink& sink, const wire::packet::Head& head,
                                                     ConstBytes body) {
  if (closed_ || arriving_.kind == Kind::close) return true;
  confirmed_ = head.taken;
  if (head.kind == Kind::close) fail(Loss::broken, "the peer closed the link");
  if (!needs_credit(head.kind)) return true;
  if (static_cast<std::uint16_t>(++taken_ - reported_) >= report_after_) stay_ready();

  if ((head.kind == Kind::rest) != (arriving_.left != 0))
    return refuse("it sent a packet out of turn");
  if (head.kind != Kind::rest && !begin_message(sink, head, body)) return true;
  if (body.size() > arriving_.left) return refuse("it sent a packet past its message's end");
  arriving_.left -= body.size();
  if (arriving_.kind != Kind::chunk) {
    arriving_.bytes.insert(arriving_.bytes.end(), body.begin(), body.end());
    return arriving_.left != 0 || take_message(sink, arriving_.kind, arriving_.bytes);
  }
  if (head.kind == Kind::rest && !arriving_.landing.is_dropped()) sink.before_landing(*this);
  arriving_.parts.advance(body.size(), [&](Bytes part, std::size_t at) {
    copy_bytes(part.data(), &body[at], part.size());
  });
  if (arriving_.left == 0) {
    sink.on_landed(*this, arriving_.landing);
    arriving_.landing.drop();
  }
  return true;
}

// Leaves what follows a chunk's head in `body`. False if the link is over.
bool PacketLink::begin_message(Sink& sink, const wire::packet::Head& head, ConstBytes& body) {
  if (!is_possible(head.kind, head.length) ||
      (head.kind == Kind::chunk && body.size() < sizeof(wire::Chunk))) {
    return !refuse("it sent a message of an impossible kind or length");
  }
  arriving_.kind = head.kind;
  arriving_.left = head.length;
  arriving_.bytes.clear();
  if (head.kind != Kind::chunk) return true;
  arriving_.left -= sizeof(wire::Chunk);
  arriving_.landing.begin(load<wire::Chunk>(body.data()), arriving_.left);
  body = body.subspan(sizeof(wire::Chunk));
  sink.on_chunk(*this, arriving_.landing);
  arriving_.landing.hand_over_parts(arriving_.parts.reset());
  return !closed_;
}

bool PacketLink::take_message(Sink& sink, Kind kind, ConstBytes body) {
  if (kind == Kind::frame) return sink.on_frame(*this, body);
  if (kind == Kind::loan) add_fetch(body);
  if (kind == Kind::fetched) end_loans(body);
  if (kind == Kind::moved) on_moved(load<wire::packet::QueuePair>(body.data()));
  return true;
}

void PacketLink::end_loans(ConstBytes body) noexcept {
  const auto count = load<std::uint32_t>(body.data());
  if (count > loans_.size()) {
    refuse("it fetched what was not lent");
  } else {
    loans_.erase(loans_.begin(), loans_.begin() + count);
  }
}

}  // namespace polyrail::rail::rdma
