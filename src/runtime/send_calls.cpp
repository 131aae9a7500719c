// An endpoint's calls that send.
#include <polyrail/endpoint.h>

#include "engine/bulk/staging.h"
#include "engine/post_send.h"
#include "runtime/buffers.h"

namespace polyrail {
namespace {

using engine::Engine;
using engine::PeerWord;
using runtime::is_plain_host;
using runtime::is_valid;
using runtime::unconst;
using runtime::with_guard;
using runtime::Worker;

bool is_known(const SendOptions& options) noexcept { return options.level <= Level::matched; }

bool may_inject(ConstBytes buffer, const SendOptions& options) noexcept {
  return buffer.size() <= max_inject_bytes && is_valid(buffer) &&
         options.level == Level::reusable && !options.after;
}

template <typename Result>
Result send_under_guard(Worker& worker, PeerWord to, Tag tag, ConstBytes buffer,
                        const SendOptions& options) noexcept {
  return with_guard(worker, [&](Engine&) {
    return engine::send_or_queue<Result>(runtime::Guarded{&worker}, to, tag, buffer, options);
  });
}

// The next two functions serve a buffer that may be on a GPU or wait for a stream, and any call
// that finds the gate shut.

[[gnu::noinline]] Request send_examined(Worker& worker, PeerWord to, Tag tag, ConstBytes buffer,
                                        const SendOptions& options) noexcept {
  if (!is_valid(buffer) || !is_known(options)) return {.status = Status::invalid_argument};
  device::Use use;
  const Status status = runtime::examine(worker, runtime::just(buffer), options, use);
  if (status != Status::ok) return {.status = status};
  if (!use) return send_under_guard<Request>(worker, to, tag, buffer, options);
  const Bytes part = unconst(buffer);
  return with_guard(worker, [&](Engine& engine) {
    return engine::queue_send(engine, peer_of(to), tag, {&part, 1}, options, use);
  });
}

[[gnu::noinline]] Status inject_examined(Worker& worker, PeerWord to, Tag tag, ConstBytes buffer,
                                         const SendOptions& options) noexcept {
  if (!may_inject(buffer, options)) return Status::invalid_argument;
  device::Use use;
  std::array<std::byte, max_inject_bytes> fetched;  // NOLINT(*-member-init): filled if it is used
  Status status = runtime::examine(worker, runtime::just(buffer), options, use);
  if (status == Status::ok && use.placement) {
    status = with_guard(worker, [&](Engine& engine) {
      engine.scratch.assign(1, unconst(buffer));
      return engine::on_gpu(engine, [&](device::Copier&) {
        engine::copy_out(engine, *use.placement, fetched.data());
      });
    });
    buffer = ConstBytes(fetched).first(buffer.size());
  }
  if (status != Status::ok) return status;
  return send_under_guard<Status>(worker, to, tag, buffer, options);
}

}  // namespace

Request Endpoint::send(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  Worker& worker = *worker_;
  const PeerWord peer = engine::word_of(to);
  if (is_valid(buffer) && is_known(options) && is_plain_host(options) && worker.enter_gate())
      [[likely]]
    return engine::post_send<Request>(runtime::AtGate{&worker}, peer, tag, buffer, options);
  return send_examined(worker, peer, tag, buffer, options);
}

Status Endpoint::inject(Peer to, Tag tag, ConstBytes buffer, const SendOptions& options) noexcept {
  Worker& worker = *worker_;
  const PeerWord peer = engine::word_of(to);
  if (may_inject(buffer, options) && is_plain_host(options) && worker.enter_gate()) [[likely]]
    return engine::post_send<Status>(runtime::AtGate{&worker}, peer, tag, buffer, options);
  return inject_examined(worker, peer, tag, buffer, options);
}

Status Endpoint::inject_packed(Peer to, Tag tag, std::size_t most_bytes, Packer pack,
                               const SendOptions& options) noexcept {
  if (pack == nullptr || options.level != Level::reusable || options.after)
    return Status::invalid_argument;
  return with_guard(*worker_, [&](Engine& engine) {
    return engine::send_packed(engine, to, tag, most_bytes, pack, options);
  });
}

Request Endpoint::send_parts(Peer to, Tag tag, std::span<const ConstBytes> parts,
                             const SendOptions& options) noexcept {
  if (!is_valid(parts) || !is_known(options)) return {.status = Status::invalid_argument};
  return runtime::with_guard_for(
      *worker_, parts, options, [&](Engine& engine, const device::Use& use) {
        engine.scratch.resize(parts.size());
        std::ranges::transform(parts, engine.scratch.begin(), unconst);
        return engine::queue_send(engine, to, tag, engine.scratch, options, use);
      });
}

}  // namespace polyrail
