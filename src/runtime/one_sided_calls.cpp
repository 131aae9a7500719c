// An endpoint's one-sided calls. Each checks its arguments, and hands them to the engine.
#include <polyrail/endpoint.h>

#include "engine/one_sided.h"
#include "engine/rma/imports.h"
#include "engine/rma/initiator.h"
#include "engine/rma/notifications.h"
#include "engine/rma/revocation.h"
#include "runtime/buffers.h"
#include "runtime/owned.h"

namespace polyrail {
namespace {

using engine::Engine;
using engine::RmaOp;
using memory::Layout;
using runtime::is_plain_host;
using runtime::is_valid;
using runtime::just;
using runtime::with_guard;
using runtime::with_guard_for;
using runtime::Worker;
using wire::Verb;

constexpr Request bad_argument{.status = Status::invalid_argument};

// `describe` fills the RMA op in, and returns whether its arguments are valid.
template <typename Describe>
Request post_described(Worker& worker, Remote remote, Verb verb, const TransferOptions& options,
                       const device::Use& use, Describe describe) noexcept {
  return with_guard(worker, [&](Engine& engine) {
    auto rma = engine.ops.make_rma();
    rma->verb = verb;
    if (!describe(*rma)) return bad_argument;
    const bool borrows = use.placement && !rma->here.pages.empty();
    if (!borrows) rma->keep_pages();
    const Request request = engine::post_rma(engine, remote, std::move(rma), options, use);
    if (borrows) {
      engine::settle(engine);
      engine::end_borrowing(engine, request);
    }
    return request;
  });
}

// Takes valid work whose buffers may be on a GPU or wait for a stream, or that finds the gate shut.
template <typename Work>
Request post_examined(Worker& worker, Work work, std::span<const ConstBytes> buffers, Remote remote,
                      std::uint64_t at, const TransferOptions& options) noexcept {
  device::Use use;
  const Status status = runtime::examine(worker, buffers, options, use);
  if (status != Status::ok) return {.status = status};
  if (Work::verb == Verb::atomic && use.placement) return {.status = Status::unsupported};
  return with_guard(worker, [&](Engine& engine) {
    return use ? engine::post_in_turn(engine, remote, at, work, options, use)
               : engine::run_or_queue(runtime::Guarded{&worker}, work, remote, at, options);
  });
}

template <Verb Kind>
[[gnu::noinline]] Request copy_examined(Worker& worker, Bytes local, Remote remote,
                                        std::uint64_t at, const TransferOptions& options) noexcept {
  const ConstBytes buffer(local);
  if (!is_valid(buffer)) return bad_argument;
  return post_examined(worker, engine::CopyWork<Kind>{local}, just(buffer), remote, at, options);
}

template <Verb Kind>
[[gnu::always_inline]] inline Request post_stretch(Worker& worker, Bytes local, Remote remote,
                                                   std::uint64_t at,
                                                   const TransferOptions& options) noexcept {
  if (is_valid(ConstBytes(local)) && is_plain_host(options) && worker.enter_gate()) [[likely]]
    return engine::post_copy<Kind>(runtime::AtGate{&worker}, local, remote, at, options);
  return copy_examined<Kind>(worker, local, remote, at, options);
}

// A copy call must stay within one allocation, so neighbouring pieces in two are kept apart: each
// allocation that begins within the span begins a part.
void cut_at_allocations(RmaOp& rma, const device::Placement& placement) {
  std::vector<std::uint64_t> cuts{rma.here.lowest, rma.here.highest};
  for (const device::Allocation& each : placement.allocations) {
    for (const std::uint64_t edge : {each.base, each.base + each.bytes}) {
      cuts.push_back(std::clamp(edge, rma.here.lowest, rma.here.highest));
    }
  }
  std::ranges::sort(cuts);
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    const std::uint64_t start = cuts[i - 1];
    if (cuts[i] != start)
      rma.buffers.push_back({.start = start, .length = cuts[i] - start, .address = start});
  }
  rma.space = rma.buffers;
}

// Our side's layout is in addresses, within one buffer that spans all the pieces.
template <typename Piece>
Request post_batch(Worker& worker, Verb verb, std::span<const Piece> pieces, Remote remote,
                   const TransferOptions& options) noexcept {
  if (pieces.size() > max_pieces) return bad_argument;
  device::Use use;
  if (const Status status = runtime::examine(worker, pieces, options, use); status != Status::ok) {
    return {.status = status};
  }
  return post_described(worker, remote, verb, options, use, [&](RmaOp& rma) {
    rma.here.extents.reserve(pieces.size());
    rma.there.extents.reserve(pieces.size());
    for (const Piece& piece : pieces) {
      if (!is_valid(piece.local) || piece.local.size() > PTRDIFF_MAX - rma.here.bytes) return false;
      rma.here.add_extent(memory::address_of(piece.local.data()), piece.local.size());
      rma.there.add_extent(piece.at, piece.local.size());
    }
    if (rma.here.measure() != Status::ok) return false;
    const std::uint64_t lowest = rma.here.lowest;
    engine::use_buffer(rma, {memory::pointer_to(lowest), rma.here.highest - lowest}, lowest);
    if (use.placement) cut_at_allocations(rma, *use.placement);
    return true;
  });
}

struct Pages {
  PageList local;
  PageList remote;
  const PageLayout& layout;
};

// Our side of them: a buffer, unless there is a region.
struct Near {
  ConstBytes buffer{};
  std::shared_ptr<memory::LocalRegion> region{};
  bool valid = false;
};

Request post_pages(Worker& worker, Verb verb, Remote remote, const Pages& pages,
                   const TransferOptions& options, const Near& near) noexcept {
  if (!near.valid || pages.local.size() != pages.remote.size() || pages.local.size() > max_pieces ||
      pages.layout.page_bytes == 0 || !is_valid(std::as_bytes(pages.local)) ||
      !is_valid(std::as_bytes(pages.remote))) {
    return bad_argument;
  }
  device::Use use{.placement = near.region ? near.region->placement : nullptr};
  if (const Status status = runtime::examine(worker, just(near.buffer), options, use);
      status != Status::ok) {
    return {.status = status};
  }
  return post_described(worker, remote, verb, options, use, [&](RmaOp& rma) {
    rma.here =
        Layout::paged(memory::PageVector::borrow(pages.local), pages.layout, pages.layout.local);
    rma.there =
        Layout::paged(memory::PageVector::borrow(pages.remote), pages.layout, pages.layout.remote);
    engine::use_buffer(rma, near.buffer);
    rma.region = near.region;
    if (rma.region) rma.space = rma.region->descriptor.parts;
    return true;
  });
}

Near in_buffer(ConstBytes buffer) noexcept { return {.buffer = buffer, .valid = is_valid(buffer)}; }

Near in_region(const Worker& worker, const runtime::OwnedRegion* region) noexcept {
  if (region == nullptr || !worker.belongs_to(*region->host)) return {};
  return {.region = region->local_region, .valid = true};
}

[[gnu::always_inline]] inline bool is_valid_atomic(const Atomic& atomic) noexcept {
  const memory::Arithmetic arithmetic{.op = atomic.op, .type = atomic.type};
  const std::size_t bytes = engine::AtomicWork<false>{&atomic}.bytes();
  return arithmetic.is_known() && bytes != 0 && bytes <= max_atomic_bytes &&
         (bytes & (arithmetic.value_bytes() - 1)) == 0 &&
         atomic.expected.size() == (arithmetic.inputs() == 2 ? bytes : 0) &&
         atomic.operands.size() == (arithmetic.inputs() != 0 ? bytes : 0) &&
         (atomic.previous.empty() || atomic.previous.size() == bytes) &&
         is_valid(atomic.operands) && is_valid(atomic.expected) &&
         is_valid(ConstBytes(atomic.previous));
}

[[gnu::noinline]] Request post_atomic(Worker& worker, Remote remote, std::uint64_t at,
                                      const Atomic& atomic,
                                      const TransferOptions& options) noexcept {
  if (!is_valid_atomic(atomic)) return bad_argument;
  const engine::AtomicWork<false> work{&atomic};
  if (is_plain_host(options) && worker.enter_gate()) [[likely]]
    return engine::run_or_queue(runtime::AtGate{&worker}, work, remote, at, options);
  const std::array<ConstBytes, 3> buffers{atomic.operands, atomic.expected, atomic.previous};
  return post_examined(worker, work, buffers, remote, at, options);
}

template <typename Name>
Remote import_by(Worker& worker, Remote (*add)(Engine&, Peer, Name), Peer owner, Name name) {
  runtime::require_own(worker.birth());
  const Worker::Guard guard(worker);
  if (guard.status() != Status::ok) throw Error(guard.status(), "the endpoint is closed");
  return add(worker.engine, owner, name);
}

}  // namespace

Remote Endpoint::import(Peer owner, ConstBytes key) {
  return import_by(*worker_, engine::import_key, owner, key);
}

Remote Endpoint::import(Peer owner, std::uint64_t id) {
  return import_by(*worker_, engine::import_id, owner, id);
}

Status Endpoint::release(Remote remote) noexcept {
  return with_guard(*worker_, [&](Engine& engine) {
    return engine::release_import(engine, remote) ? Status::ok : Status::unknown_region;
  });
}

[[gnu::flatten]] Request Endpoint::write(ConstBytes from, Remote to, std::uint64_t at,
                                         const TransferOptions& options) noexcept {
  return post_stretch<Verb::write>(*worker_, runtime::unconst(from), to, at, options);
}

[[gnu::flatten]] Request Endpoint::read(Bytes into, Remote from, std::uint64_t at,
                                        const TransferOptions& options) noexcept {
  return post_stretch<Verb::read>(*worker_, into, from, at, options);
}

Request Endpoint::write_batch(std::span<const WritePiece> pieces, Remote to,
                              const TransferOptions& options) noexcept {
  return post_batch(*worker_, Verb::write, pieces, to, options);
}

Request Endpoint::read_batch(std::span<const ReadPiece> pieces, Remote from,
                             const TransferOptions& options) noexcept {
  return post_batch(*worker_, Verb::read, pieces, from, options);
}

Request Endpoint::write_pages(ConstBytes local, PageList local_pages, Remote remote,
                              PageList remote_pages, const PageLayout& layout,
                              const TransferOptions& options) noexcept {
  return post_pages(*worker_, Verb::write, remote, {local_pages, remote_pages, layout}, options,
                    in_buffer(local));
}

Request Endpoint::write_pages(const Region& local, PageList local_pages, Remote remote,
                              PageList remote_pages, const PageLayout& layout,
                              const TransferOptions& options) noexcept {
  return post_pages(*worker_, Verb::write, remote, {local_pages, remote_pages, layout}, options,
                    in_region(*worker_, local.owned_.get()));
}

Request Endpoint::read_pages(Bytes local, PageList local_pages, Remote remote,
                             PageList remote_pages, const PageLayout& layout,
                             const TransferOptions& options) noexcept {
  return post_pages(*worker_, Verb::read, remote, {local_pages, remote_pages, layout}, options,
                    in_buffer(local));
}

Request Endpoint::read_pages(const Region& local, PageList local_pages, Remote remote,
                             PageList remote_pages, const PageLayout& layout,
                             const TransferOptions& options) noexcept {
  return post_pages(*worker_, Verb::read, remote, {local_pages, remote_pages, layout}, options,
                    in_region(*worker_, local.owned_.get()));
}

[[gnu::flatten]] Request Endpoint::atomic(Remote remote, std::uint64_t at, const Atomic& atomic,
                                          const TransferOptions& options) noexcept {
  Worker& worker = *worker_;
  if (engine::adds_to_one_word(atomic) && is_valid_atomic(atomic) && is_plain_host(options) &&
      worker.enter_gate()) [[likely]]
    return engine::post_addition(runtime::AtGate{&worker}, atomic, remote, at, options);
  return post_atomic(worker, remote, at, atomic, options);
}

Request Endpoint::notify(Peer to, std::uint64_t value, const TransferOptions& options) noexcept {
  if (options.notify) return bad_argument;
  return with_guard_for(*worker_, std::span<const ConstBytes>(), options,
                        [&](Engine& engine, const device::Use& use) {
                          return engine::post_notification(engine, to, value, options, use);
                        });
}

Status Endpoint::hold_notifications(bool held) noexcept {
  return with_guard(*worker_, [&](Engine& engine) {
    engine::hold_notifications(engine, held);
    return Status::ok;
  });
}

Request Endpoint::flush(Peer peer, const FlushOptions& options) noexcept {
  return with_guard(
      *worker_, [&](Engine& engine) { return engine::post_flush(engine, peer, options.context); });
}

Request Endpoint::revoke(Region& region, const RevokeOptions& options) noexcept {
  runtime::OwnedRegion* const owned = region.owned_.get();
  if (owned == nullptr || !worker_->belongs_to(*owned->host)) return bad_argument;
  const Request request = with_guard(*worker_, [&](Engine& engine) {
    return engine::post_revocation(engine, owned->local_region, options.context);
  });
  if (request) owned->accounted_for.store(true, std::memory_order_relaxed);
  return request;
}

}  // namespace polyrail
