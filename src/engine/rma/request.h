// A one-sided operation that the target's engine carries out, as its initiator sees it. A small
// payload rides in the request or the answer; a large one travels as chunks.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Gives what an open request counts for, against wire::max_open_weight.
inline std::size_t weight_of(const memory::Layout& layout, std::size_t inline_bytes) noexcept {
  return 256 + layout.encoded_bytes() + layout.placing_bytes() + inline_bytes;
}

[[nodiscard]] bool travels_inline(const Channel& channel, wire::Verb verb, std::uint64_t bytes,
                                  std::size_t layout_bytes) noexcept;

struct RequestShape {
  bool is_inline = false;
  std::size_t layout_bytes = 0;
  std::size_t weight = 0;
};

RequestShape shape_of_request(const Channel& channel, const RmaOp& rma) noexcept;

[[nodiscard]] bool may_request(const Channel& channel, const RmaOp& rma,
                               const RequestShape& shape) noexcept;
[[nodiscard]] inline bool may_request(const Channel& channel, const RmaOp& rma) noexcept {
  return may_request(channel, rma, shape_of_request(channel, rma));
}
// The op is under way, in State::requested.
void send_request(Engine& engine, Channel& channel, Op& op, const RequestShape& shape);
inline void send_request(Engine& engine, Channel& channel, Op& op) {
  send_request(engine, channel, op, shape_of_request(channel, *op.rma));
}
void on_answer(Engine& engine, Channel& channel, ConstBytes body);

// Goes on with a read once all of its chunks have landed.
void end_read(Engine& engine, Op& op);
// Asks again for the rest of every read, after a link was lost.
void repeat_reads(Engine& engine, Channel& channel);
// Ends the op now, and remembers that its answer is still to come.
void end_unanswered(Engine& engine, Op& op, Status status);

// Ignores a CTS for a write that has ended.
void on_cts_for_write(Engine& engine, Channel& channel, const wire::Cts& request);

}  // namespace polyrail::engine
