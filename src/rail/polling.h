// Polls the rails and reads the rings of a PollSet. The rings are read by templates, so that a
// message costs no indirect call.
#pragma once

#include <new>

#include "rail/rail.h"

namespace polyrail::rail {

// Polls each owner of a flag. Returns whether anything happened.
[[gnu::always_inline]] inline bool poll_flagged(PollSet& set, Sink& sink) noexcept {
  bool worked = false;
  for (PollFlag* flag = set.flags.first(); flag != nullptr;) {
    try {
      worked |= flag->owner().poll(sink);
    } catch (const std::bad_alloc&) {
      worked = true;  // the rail is as it was, and tries again in the next pass
    }
    // The poll may have raised or destroyed other flags.
    PollFlag* const polled = std::exchange(flag, set.flags.next(*flag));
    if (!polled->is_raised()) [[unlikely]]
      polled->unlink();
  }
  return worked;
}

// Takes records, from the one that starts with `word` on, for as long as the sink wants more.
// `on_message` takes a message, and `on_other` stands for Rings::take_record().
template <typename OnMessage, typename OnOther>
[[gnu::always_inline]] inline void read_ring(Rings& rings, std::uint64_t word, OnMessage on_message,
                                             OnOther on_other) {
  RingReader& reader = rings.reader;
  rings.used = true;
  // The store is relaxed: the peer reads `last_head` only after it has seen the link end.
  const auto tell_position = [&] {
    rings.last_head->store(reader.position(), std::memory_order_relaxed);
  };
  const auto take = [&](const RingReader::Record& message) __attribute__((always_inline)) {
    reader.pass(message);
    return on_message(message.flags, ConstBytes(message.body, message.length));
  };
  bool more = true;
  // Stopping where room is given back means that one link cannot keep a poll from the others.
  do {
    // The commonest record is told by one comparison, and its flags are then a constant.
    if (const RingReader::Record usual = reader.as_message(word, wire::flag::tagged);
        usual.length <= short_frame_bytes) [[likely]] {
      more = take(usual);
    } else if (const RingReader::Record record = reader.record(word);
               record.kind == Kind::message && record.body != nullptr) {
      reader.fetch_body(record);
      more = take(record);
    } else {
      tell_position();  // this record may end the link
      more = on_other(reader.take(word));
    }
  } while (more && !reader.is_due_to_give_back() && (word = reader.look()) != 0);
  tell_position();
  if (reader.give_back() && wants_waking(*rings.peer_wake, wake::on_room)) [[unlikely]]
    rings.ring_doorbell();
}

// Calls `read` with each ring that has a record, and that record's first word. Returns whether any
// ring had one. The rings rotate, so that none is always read last.
template <typename Read>
[[gnu::always_inline]] inline bool poll_rings(PollSet& set, Read read) {
  bool worked = false;
  bool shared = false;  // a ring had a record, and others were read after it
  for (Rings* rings = set.rings.first(); rings != nullptr; rings = set.rings.next(*rings)) {
    rings->reader.prefetch_second_line();
    if (const std::uint64_t word = rings->reader.look()) {
      read(*rings, word);
      worked = true;
      if (set.rings.next(*rings) == nullptr) break;
      shared = true;
    } else {
      rings->reader.wait();
    }
  }
  if (shared) set.rings.rotate();
  return worked;
}

}  // namespace polyrail::rail
