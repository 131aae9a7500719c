#include "engine/notes.h"

#include "engine/completions.h"
#include "engine/transmit.h"

namespace polyrail::engine {

// A few at a time, but at once where the initiator may be waiting for them.
void report_taken(Engine& engine, Channel& channel) noexcept {
  OneSided& state = channel.one_sided;
  if ((engine.holds_notes && channel.leaving == Leaving::no) || state.notes_taken == 0 ||
      (state.notes_taken < 256 && state.notes_in < wire::max_untaken_notes)) {
    return;
  }
  const std::uint32_t taken = std::exchange(state.notes_taken, 0);
  state.notes_in -= taken;
  guarded(engine, channel, [&] { notify(engine, channel, wire::Taken{.notes = taken}); });
  engine.deferred = true;
}

void deliver_note(Engine& engine, Channel& channel, const wire::Note& note) {
  OneSided& state = channel.one_sided;
  require(state.notes_in < wire::max_untaken_notes + wire::max_open_asks,
          "it sent more notifications than the limit");
  require(note.bytes <= PTRDIFF_MAX, "it told of a transfer that is longer than the limit");
  ++state.notes_in;
  Op& op = engine.ops.acquire();
  assign(op.result, {.operation = Operation::notification,
                     .tagged = note.follows_transfer != 0,
                     .has_data = true,
                     .peer = channel.peer,
                     .tag = note.region,
                     .data = note.value,
                     .bytes = note.bytes,
                     .message_bytes = note.bytes});
  op.remote_id = channel.incarnation;
  op.notice = Notice::owed;
  op.report = Report::always;
  ++state.tally.notes;
  if (channel.leaving == Leaving::no) {
    publish(engine, op);
  } else {
    channel.dropped = true;
    note_taken(engine, op);
  }
}

void note_taken(Engine& engine, Op& note) noexcept {
  Channel* const channel = engine.peers.at(note.result.peer.index).channel.get();
  const bool same = channel != nullptr && channel->incarnation == note.remote_id;
  note.notice = Notice::none;
  engine.ops.release(note);
  if (!same) return;
  ++channel->one_sided.notes_taken;
  report_taken(engine, *channel);
}

void hold_notes(Engine& engine, bool held) noexcept {
  engine.holds_notes = held;
  for (std::uint32_t index = 0; !held && index < engine.peers.slots(); ++index) {
    if (Channel* const channel = engine.peers.at(index).channel.get())
      report_taken(engine, *channel);
  }
}

void on_taken(Engine& engine, Channel& channel, const wire::Taken& taken) {
  std::uint32_t& out = channel.one_sided.notes_out;
  require(taken.notes <= out, "it took notifications that were not sent");
  out -= static_cast<std::uint32_t>(taken.notes);
  engine.stir(channel);
}

}  // namespace polyrail::engine
