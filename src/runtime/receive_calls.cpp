// An endpoint's calls that receive.
#include <polyrail/endpoint.h>

#include "engine/tag/receive.h"
#include "runtime/buffers.h"

namespace polyrail {
namespace {

using engine::Engine;
using runtime::is_valid;
using runtime::with_guard;
using runtime::Worker;

// `source` posts the target, once that says what kind of memory it is.
template <typename Source>
Request post(Worker& worker, engine::Target& target, const ReceiveOptions& options,
             Source source) noexcept {
  const auto buffers = target.parts.empty() ? runtime::just(target.buffer) : target.parts;
  const Status status = is_valid(buffers) ? runtime::examine(worker, buffers, options, target.use)
                                          : Status::invalid_argument;
  return status == Status::ok ? with_guard(worker, source) : Request{.status = status};
}

Request post_matching(Worker& worker, Peer from, Tag tag, engine::Target target,
                      const ReceiveOptions& options) noexcept {
  return post(worker, target, options, [&](Engine& engine) {
    return engine::post_receive(engine, from, tag, target, options);
  });
}

Request post_claimed(Worker& worker, Claim claim, engine::Target target,
                     const ReceiveOptions& options) noexcept {
  return post(worker, target, options, [&](Engine& engine) {
    return engine::receive_claimed(engine, claim, target, options);
  });
}

[[gnu::noinline]] Request receive_examined(Worker& worker, Peer from, Tag tag, Bytes buffer,
                                           const ReceiveOptions& options) noexcept {
  return post_matching(worker, from, tag, {.buffer = buffer}, options);
}

[[gnu::always_inline]] inline Request receive_plain(Worker& worker, Peer from, Tag tag,
                                                    Bytes buffer,
                                                    const ReceiveOptions* options) noexcept {
  return engine::post_receive(worker.engine, from, tag, buffer, *options);
}

}  // namespace

Request Endpoint::receive(Peer from, Tag tag, Bytes buffer,
                          const ReceiveOptions& options) noexcept {
  if (!is_valid(buffer) || !runtime::is_plain_host(options)) [[unlikely]]
    return receive_examined(*worker_, from, tag, buffer, options);
  return runtime::with_quick_guard<receive_plain>(*worker_, from, tag, buffer, &options);
}

Request Endpoint::receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post_matching(*worker_, from, tag, {.buffer = {}, .parts = parts}, options);
}

Request Endpoint::receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                               const ReceiveOptions& options) noexcept {
  return post_matching(*worker_, from, tag,
                       {.buffer = buffer, .min_free = std::max<std::size_t>(min_free, 1)}, options);
}

Message Endpoint::peek(Peer from, Tag tag, const PeekOptions& options) noexcept {
  return with_guard(*worker_, [&](Engine& engine) {
    const Message message = engine::peek(engine, from, tag, options);
    if (message.status != Status::not_found || !worker_->progress(engine::any_number))
      return message;
    return engine::peek(engine, from, tag, options);
  });
}

Request Endpoint::receive(Claim claim, Bytes buffer, const ReceiveOptions& options) noexcept {
  return post_claimed(*worker_, claim, {.buffer = buffer}, options);
}

Request Endpoint::receive_parts(Claim claim, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post_claimed(*worker_, claim, {.buffer = {}, .parts = parts}, options);
}

Status Endpoint::discard(Claim claim) noexcept {
  return with_guard(*worker_, [&](Engine& engine) { return engine::discard(engine, claim); });
}

}  // namespace polyrail
