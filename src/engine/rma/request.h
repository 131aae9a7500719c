// A one-sided operation that the target's engine carries out, as its initiator sees it. A small
// payload rides in the request or the answer; a large one travels as chunks.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Gives what an open request counts for, against wire::max_open_weight.
constexpr std::size_t weight_of(std::size_t held_bytes) noexcept { return 256 + held_bytes; }
inline std::size_t weight_of(const memory::Layout& layout, std::size_t inline_bytes) noexcept {
  return weight_of(layout.encoded_bytes() + layout.placing_bytes() + inline_bytes);
}

[[nodiscard]] bool travels_inline(const Channel& channel, wire::Verb verb, std::uint64_t bytes,
                                  std::size_t layout_bytes) noexcept;

// `carries` says that the payload rides in the request or the answer.
inline wire::RmaHeader head_of(std::uint64_t request, wire::RegionName region, wire::Verb verb,
                               memory::Arithmetic arithmetic, Priority priority,
                               bool carries) noexcept {
  return {.request = request,
          .region = region,
          .verb = verb,
          .flags = static_cast<std::uint8_t>((carries ? wire::request_flag::inline_payload : 0) |
                                             wire::flags_of(priority)),
          .atomic_op = static_cast<std::uint8_t>(arithmetic.op),
          .atomic_type = static_cast<std::uint8_t>(arithmetic.type)};
}

struct RequestShape {
  bool is_inline = false;
  std::size_t layout_bytes = 0;
  std::size_t weight = 0;
  std::size_t sent_bytes = 0;  // of payload or operands, in the request
  std::size_t reply_bytes = 0;
};

RequestShape shape_of_request(const Channel& channel, const RmaOp& rma) noexcept;

[[nodiscard]] bool may_request(const Channel& channel, const RequestShape& shape) noexcept;
[[nodiscard]] inline bool may_request(const Channel& channel, const RmaOp& rma) noexcept {
  return may_request(channel, shape_of_request(channel, rma));
}
// Counts a request that is about to be sent.
void open_request(Engine& engine, Channel& channel, RmaOp& rma, const RequestShape& shape);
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
