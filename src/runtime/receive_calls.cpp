// An endpoint's calls that receive.
#include <polyrail/endpoint.h>

#include "engine/express.h"
#include "engine/receiving.h"
#include "runtime/buffers.h"

namespace polyrail {
namespace {

namespace express = engine::express;
using engine::Engine;
using runtime::Driver;
using runtime::in_turn;
using runtime::is_valid;

// `source` posts the target, once that says what kind of memory it is.
template <typename Source>
Request post(Driver& driver, engine::Target& target, const ReceiveOptions& options,
             Source source) noexcept {
  const auto buffers = target.parts.empty() ? runtime::just(target.buffer) : target.parts;
  const Status status = is_valid(buffers) ? runtime::examine(driver, buffers, options, target.use)
                                          : Status::invalid_argument;
  return status == Status::ok ? in_turn(driver, source) : Request{.status = status};
}

Request post_matching(Driver& driver, Peer from, Tag tag, engine::Target target,
                      const ReceiveOptions& options) noexcept {
  return post(driver, target, options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, target, options);
  });
}

Request post_claimed(Driver& driver, Claim claim, engine::Target target,
                     const ReceiveOptions& options) noexcept {
  return post(driver, target, options, [&](Engine& engine) {
    return engine::receive_claimed(engine, claim, target, options);
  });
}

[[gnu::noinline]] Request receive_any(Driver& driver, Peer from, Tag tag, Bytes buffer,
                                      const ReceiveOptions& options) noexcept {
  return post_matching(driver, from, tag, {.buffer = buffer}, options);
}

}  // namespace

Request Endpoint::receive(Peer from, Tag tag, Bytes buffer,
                          const ReceiveOptions& options) noexcept {
  Driver& driver = *driver_;
  if (is_valid(buffer) && runtime::is_plain_host(options) && driver.enter_gate()) [[likely]] {
    const std::uint64_t id = express::receive(driver.engine, from, tag, buffer, options);
    driver.leave_gate();
    if (id != 0) [[likely]]
      return {.id = id, .status = Status::ok};
  }
  return receive_any(driver, from, tag, buffer, options);
}

Request Endpoint::receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post_matching(*driver_, from, tag, {.buffer = {}, .parts = parts}, options);
}

Request Endpoint::receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                               const ReceiveOptions& options) noexcept {
  return post_matching(*driver_, from, tag,
                       {.buffer = buffer, .min_free = std::max<std::size_t>(min_free, 1)}, options);
}

Message Endpoint::peek(Peer from, Tag tag, const PeekOptions& options) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    const Message message = engine::peek(engine, from, tag, options);
    if (message.status != Status::not_found || !driver_->pass(engine::any_number)) return message;
    return engine::peek(engine, from, tag, options);
  });
}

Request Endpoint::receive(Claim claim, Bytes buffer, const ReceiveOptions& options) noexcept {
  return post_claimed(*driver_, claim, {.buffer = buffer}, options);
}

Request Endpoint::receive_parts(Claim claim, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post_claimed(*driver_, claim, {.buffer = {}, .parts = parts}, options);
}

Status Endpoint::discard(Claim claim) noexcept {
  return in_turn(*driver_, [&](Engine& engine) { return engine::discard(engine, claim); });
}

}  // namespace polyrail
