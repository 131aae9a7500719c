// An endpoint's calls that receive.
#include <polyrail/endpoint.h>

#include "engine/express.h"
#include "engine/receiving.h"
#include "runtime/calls.h"

namespace polyrail {
namespace {

namespace express = engine::express;
using engine::Engine;
using runtime::Driver;
using runtime::in_turn;
using runtime::is_valid;

template <typename Source>
Request post(Driver& driver, bool valid, const ReceiveOptions& options, Source source) noexcept {
  if (!valid || options.memory > MemoryKind::host) return {.status = Status::invalid_argument};
  return in_turn(driver, source);
}

[[gnu::noinline]] Request receive_any(Driver& driver, Peer from, Tag tag, Bytes buffer,
                                      const ReceiveOptions& options) noexcept {
  return post(driver, is_valid(buffer), options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, {.buffer = buffer}, options);
  });
}

}  // namespace

Request Endpoint::receive(Peer from, Tag tag, Bytes buffer,
                          const ReceiveOptions& options) noexcept {
  Driver& driver = *driver_;
  if (is_valid(buffer) && options.memory <= MemoryKind::host && driver.enter_gate()) [[likely]] {
    const std::uint64_t id = express::receive(driver.engine, from, tag, buffer, options);
    driver.leave_gate();
    if (id != 0) [[likely]]
      return {.id = id, .status = Status::ok};
  }
  return receive_any(driver, from, tag, buffer, options);
}

Request Endpoint::receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post(*driver_, is_valid(parts), options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, {.buffer = {}, .parts = parts}, options);
  });
}

Request Endpoint::receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                               const ReceiveOptions& options) noexcept {
  const engine::Target target{.buffer = buffer, .min_free = std::max<std::size_t>(min_free, 1)};
  return post(*driver_, is_valid(buffer), options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, target, options);
  });
}

Message Endpoint::peek(Peer from, Tag tag, const PeekOptions& options) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    const Message message = engine::peek(engine, from, tag, options);
    if (message.status != Status::not_found || !driver_->pass(engine::any_number)) return message;
    return engine::peek(engine, from, tag, options);
  });
}

Request Endpoint::receive(Claim claim, Bytes buffer, const ReceiveOptions& options) noexcept {
  return post(*driver_, is_valid(buffer), options, [&](Engine& engine) {
    return engine::receive_claimed(engine, claim, {.buffer = buffer}, options);
  });
}

Request Endpoint::receive_parts(Claim claim, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post(*driver_, is_valid(parts), options, [&](Engine& engine) {
    return engine::receive_claimed(engine, claim, {.buffer = {}, .parts = parts}, options);
  });
}

Status Endpoint::discard(Claim claim) noexcept {
  return in_turn(*driver_, [&](Engine& engine) { return engine::discard(engine, claim); });
}

}  // namespace polyrail
