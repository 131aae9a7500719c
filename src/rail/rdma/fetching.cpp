// Reads the chunks that the peer has lent: straight into their place if that is pinned, and else by
// way of the link's buffers.
#include "rail/rdma/iface.h"

namespace polyrail::rail::rdma {
namespace {

// A link has so few reads under way that withdrawing has only a moment to wait, and that packets
// find a slot.
constexpr std::size_t most_reads = link_depth / 2;
constexpr std::size_t most_read_bytes = std::size_t{8} << 20U;
// Only a peer that lends on without reading our answers fills the outbox so far.
constexpr std::size_t most_owed = std::size_t{1} << 20U;
constexpr Duration least_read_patience = std::chrono::milliseconds(10);

// Shows `visit` the next `length` bytes of the parts, and moves the position past them.
template <typename Visit>
void follow_parts(std::span<const Bytes> parts, std::size_t& part, std::size_t& into,
                  std::size_t length, Visit visit) noexcept {
  for (std::size_t done = 0; done < length;) {
    const std::size_t step = std::min(length - done, parts[part].size() - into);
    visit(parts[part].subspan(into, step), done);
    done += step;
    into += step;
    if (into < parts[part].size()) continue;
    ++part;
    into = 0;
  }
}

}  // namespace

void PacketLink::add_fetch(ConstBytes loan) {
  Fetch fetch{.landing = {.chunk = load<wire::Chunk>(loan.data()), .lent = true}};
  const ConstBytes list = loan.subspan(sizeof(wire::Chunk));
  fetch.extents.resize(list.size() / sizeof(wire::packet::Extent));
  std::memcpy(fetch.extents.data(), list.data(), list.size());
  bool possible = longest_read_ != 0 && fetches_.size() < wire::packet::max_loans &&
                  outbox_.queued() < most_owed;
  for (const wire::packet::Extent& extent : fetch.extents) {
    possible &= extent.length != 0;
    fetch.landing.length += extent.length;
  }
  if (!possible || fetch.landing.length > wire::max_chunk_bytes) {
    refuse("it lent an impossible chunk");
    return;
  }
  fetches_.push_back(std::move(fetch));
  stay_ready();
}

bool PacketLink::ask_for_read(Fetch& fetch) noexcept {
  Slot* const slot =
      reads_ < most_reads && read_bytes_ < most_read_bytes ? take_slot(Errand::read) : nullptr;
  if (slot == nullptr) return false;
  wire::packet::Extent& extent = fetch.extents[fetch.extent];
  const Landing& landing = fetch.landing;
  const Bytes place = landing.pins.keys.empty()
                          ? Bytes(slot->bytes, iface_.capacity().packet_bytes)
                          : landing.parts[fetch.part].subspan(fetch.into_part);
  slot->fetch = &fetch;
  slot->to = place.data();
  slot->to_key = landing.pins.keys.empty() ? slot->key : local_key(landing.pins.keys[fetch.part]);
  slot->from = extent.address;
  slot->from_key = extent.key;
  slot->length = static_cast<std::uint32_t>(
      std::min<std::size_t>({extent.length, place.size(), longest_read_}));
  slot->part = fetch.part;
  slot->into_part = fetch.into_part;

  follow_parts(landing.parts, fetch.part, fetch.into_part, slot->length, [](Bytes, std::size_t) {});
  extent.address += slot->length;
  extent.length -= slot->length;
  if (extent.length == 0) ++fetch.extent;
  ++fetch.reads;
  ++reads_;
  read_bytes_ += slot->length;
  return true;
}

// Returns whether anything happened.
bool PacketLink::ask_for_reads(Sink& sink) {
  bool worked = false;
  if (!fetches_.empty() && fetches_.front().begun) sink.before_landing(*this);
  for (Fetch& fetch : fetches_) {
    if (!fetch.begun) {
      if (reads_ >= most_reads || read_bytes_ >= most_read_bytes) break;
      flush();  // the sink may withdraw what is ready, and would wait for that
      Landing landing = fetch.landing;
      sink.on_chunk(*this, landing);
      if (!is_live()) return true;

      fetch.landing = std::move(landing);
      fetch.begun = worked = true;
    }
    while (!fetch.all_asked() && is_live() && ask_for_read(fetch)) worked = true;
    if (!fetch.all_asked()) break;
  }
  flush();
  return worked;
}

// A read that is not done has failed its link, or is of a fetch that was dropped.
void PacketLink::end_read(const Slot& slot, bool done) noexcept {
  Fetch& fetch = *slot.fetch;
  --fetch.reads;
  --reads_;
  read_bytes_ -= slot.length;
  if (!done || fetch.landing.parts.empty()) return;
  if (slot.to != slot.bytes) {
    if (!iface_.site.port.nic.pins_hold()) fail(Loss::broken, "the process has forked");
    return;
  }
  std::size_t part = slot.part;
  std::size_t into = slot.into_part;
  follow_parts(fetch.landing.parts, part, into, slot.length, [&](Bytes to, std::size_t at) {
    copy_bytes(to.data(), slot.bytes + at, to.size());
  });
}

bool PacketLink::end_fetches(Sink& sink) {
  std::uint32_t ended = 0;
  for (; is_live() && !fetches_.empty(); ++ended) {
    if (const Fetch& first = fetches_.front();
        !first.begun || !first.all_asked() || first.reads != 0)
      break;
    const Fetch fetch = std::move(fetches_.front());
    fetches_.pop_front();
    sink.on_landed(*this, fetch.landing);
  }
  if (ended != 0 && is_live())
    send_message(wire::packet::Kind::fetched, std::as_bytes(std::span(&ended, 1)));
  return ended != 0;
}

bool PacketLink::is_being_written() const noexcept {
  return std::ranges::any_of(fetches_, &Fetch::is_being_written);
}

void PacketLink::drop_fetches(std::uint64_t owner) noexcept {
  const auto is_theirs = [&](const Fetch& fetch) {
    return fetch.begun && fetch.landing.owner == owner;
  };
  const auto quiet = [&] {
    return std::ranges::none_of(
        fetches_, [&](const Fetch& fetch) { return is_theirs(fetch) && fetch.is_being_written(); });
  };
  for (Fetch& fetch : fetches_) {
    if (is_theirs(fetch)) fetch.landing.parts.clear();
  }
  if (!quiet() && !iface_.reap_until(quiet, least_read_patience + (4 * round_trip_)))
    stop_dropped_reads();
  for (Fetch& fetch : fetches_) {
    if (is_theirs(fetch)) fetch.landing.pins = {};
  }
}

}  // namespace polyrail::rail::rdma
