#include "rail/rail.h"

#include "base/scattered.h"

namespace polyrail::rail {

void land_whole(Sink& sink, Link& link, const wire::Chunk& chunk, ConstBytes payload,
                Landing& landing, Source source) {
  landing.begin(chunk, payload.size());
  sink.on_chunk(link, landing);
  if (!landing.is_dropped())
    scatter_chunk(landing.parts, payload.data(), landing.cache_hint, source);
  sink.on_landed(link, landing);
  landing.drop();
}

bool Rings::take_record(Sink& sink, const RingReader::Record& record) {
  if (record.body != nullptr) {
    const ConstBytes body(record.body, record.length);
    if (record.kind == Kind::padding) return true;
    if (is_frame(record)) return sink.on_frame(*link, body);
    if (record.kind == Kind::chunk && body.size() > chunk_head_bytes) {
      const bool dirties = reader.dirties() && record.flags != bypassed_caches;
      land_whole(sink, *link, load<wire::Chunk>(body.data()), body.subspan(chunk_head_bytes),
                 landing_, dirties ? Source::dirtied : Source::clean);
      return true;
    }
  }
  sink.on_lost(*link, Loss::malformed, "its ring is damaged");
  link->close();
  return false;
}

// The peer may have written anything, so the walk is kept to one lap.
void Rings::for_each_unread(const std::function<void(wire::Type, std::uint8_t)>& visit) const {
  // Relaxed: the peer has gone, so it stores nothing more.
  const std::uint64_t start = peer_last_head->load(std::memory_order_relaxed);
  RingReader unread(outgoing, start - (start % line_bytes));
  while (const std::uint64_t word = unread.look()) {
    const RingReader::Record record = unread.record(word);
    if (record.body == nullptr || unread.position() - start + line_bytes > outgoing.size()) return;
    if (record.kind == Kind::message) visit(wire::Type::eager, record.flags);
    if (record.kind == Kind::frame && record.length >= sizeof(wire::Header)) {
      const auto header = wire::load_header(record.body);
      visit(header.type, header.flags);
    }
    unread.pass(record);
  }
}

}  // namespace polyrail::rail
