// Reads the rings of a PollSet. These are templates, so that a message costs no indirect call.
#pragma once

#include "rail/rail.h"

namespace polyrail::rail {

// Takes records, from the one that starts with `word` on, for as long as the sink wants more.
// `on_message` takes a message, and `on_other` stands for Rings::take_record().
template <typename OnMessage, typename OnOther>
[[gnu::always_inline]] inline void read_ring(Rings& rings, std::uint64_t word, OnMessage on_message,
                                             OnOther on_other) {
  RingReader& reader = rings.reader;
  rings.used = true;
  for (;;) {
    const RingReader::Record record = reader.record(word);
    bool more = false;
    if (RingReader::is_message(word) && record.body != nullptr) [[likely]] {
      reader.pass(record);
      more = on_message(record.flags, ConstBytes(record.body, record.length));
    } else {
      more = on_other(reader.take(word));
    }
    // The store is relaxed: the peer reads `last_head` only after it has seen the link end.
    rings.last_head->store(reader.position(), std::memory_order_relaxed);
    // Stopping here too means that one link cannot keep a poll from the others.
    if (reader.give_back()) [[unlikely]] {
      if (wants_waking(*rings.peer_wake, wake::on_room)) rings.ring_doorbell();
      return;
    }
    if (!more || (word = reader.look()) == 0) return;
  }
}

// Calls `read` with each ring that has a record, and that record's first word. Returns whether any
// ring had one. The rings rotate, so that none is always read last.
template <typename Read>
[[gnu::always_inline]] inline bool poll_rings(PollSet& set, Read read) {
  bool worked = false;
  for (Rings* rings = set.rings.first(); rings != nullptr; rings = set.rings.next(*rings)) {
    rings->reader.prefetch_second_line();
    if (const std::uint64_t word = rings->reader.look()) {
      read(*rings, word);
      worked = true;
    }
  }
  if (worked) set.rings.rotate();
  return worked;
}

}  // namespace polyrail::rail
