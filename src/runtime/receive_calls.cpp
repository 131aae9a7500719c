// An endpoint's calls that receive.
#include <polyrail/endpoint.h>

#include "engine/post_receive.h"
#include "runtime/buffers.h"

namespace polyrail {
namespace {

using engine::Engine;
using runtime::is_valid;
using runtime::with_guard;
using runtime::Worker;

// Finds out what kind of memory the target is, and then calls `source` under a guard to post it.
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

[[gnu::noinline]] Request receive_examined(Worker& worker, engine::PeerWord from, Tag tag,
                                           Bytes buffer, const ReceiveOptions& options) noexcept {
  engine::Target target{.buffer = buffer};
  return post(worker, target, options, [&](Engine& engine) {
    if (target.use) return engine::post_receive(engine, peer_of(from), tag, target, options);
    return engine::post_receive(runtime::Guarded{&worker}, from, tag, buffer, options);
  });
}

[[gnu::noinline, gnu::flatten]] Message search_stored(Worker& worker, Peer from, Tag tag,
                                                      const PeekOptions& options) noexcept {
  Message message;
  message.status = with_guard(worker, [&](Engine& engine) {
    for (bool passed = options.stored_only;; passed = true) {
      const Status status = engine::peek(engine, from, tag, options, message);
      if (status != Status::not_found || passed || !worker.progress(engine::any_number))
        return status;
    }
  });
  return message;
}

}  // namespace

Request Endpoint::receive(Peer from, Tag tag, Bytes buffer,
                          const ReceiveOptions& options) noexcept {
  Worker& worker = *worker_;
  const engine::PeerWord peer = engine::word_of(from);
  if (is_valid(buffer) && runtime::is_plain_host(options) && worker.enter_gate()) [[likely]]
    return engine::post_receive(runtime::AtGate{&worker}, peer, tag, buffer, options);
  return receive_examined(worker, peer, tag, buffer, options);
}

Request Endpoint::receive_parts(Peer from, Tag tag, std::span<const Bytes> parts,
                                const ReceiveOptions& options) noexcept {
  return post_matching(*worker_, from, tag, {.buffer = {}, .parts = parts}, options);
}

Request Endpoint::receive_packed(Peer from, Tag tag, Bytes buffer, Unpacker unpack,
                                 const ReceiveOptions& options) noexcept {
  return post_matching(*worker_, from, tag, {.buffer = buffer, .unpack = unpack}, options);
}

Request Endpoint::receive_many(Peer from, Tag tag, Bytes buffer, std::size_t min_free,
                               const ReceiveOptions& options) noexcept {
  return post_matching(*worker_, from, tag,
                       {.buffer = buffer, .min_free = std::max<std::size_t>(min_free, 1)}, options);
}

// A loop of probes mostly finds nothing stored.
Message Endpoint::peek(Peer from, Tag tag, const PeekOptions& options) noexcept {
  Worker& worker = *worker_;
  if (options.stored_only && from == any_peer && worker.enter_gate() &&
      worker.leave_gate(worker.engine.tag.unexpected.empty()))
    return {};
  return search_stored(worker, from, tag, options);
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
