// An endpoint's one-sided calls. Each checks its arguments and makes a job of them.
#include <polyrail/endpoint.h>

#include "engine/importing.h"
#include "engine/notes.h"
#include "engine/posting.h"
#include "engine/reaching.h"
#include "engine/revoking.h"
#include "runtime/buffers.h"
#include "runtime/owned.h"

namespace polyrail {
namespace {

using engine::Engine;
using engine::Job;
using memory::Layout;
using runtime::Driver;
using runtime::in_turn;
using runtime::in_turn_with;
using runtime::is_valid;
using runtime::just;
using wire::Verb;

constexpr Request bad_argument{.status = Status::invalid_argument};

// `describe` fills the job in, and returns whether its arguments are valid.
template <typename Describe>
Request post_described(Driver& driver, Remote remote, Verb verb, const TransferOptions& options,
                       const device::Use& use, Describe describe) noexcept {
  return in_turn(driver, [&](Engine& engine) {
    auto job = std::make_unique<Job>();
    job->verb = verb;
    return describe(*job) ? engine::post_job(engine, remote, std::move(job), options, use)
                          : bad_argument;
  });
}

Request post_stretch_job(Engine& engine, Verb verb, ConstBytes buffer, Remote remote,
                         std::uint64_t at, const TransferOptions& options, const device::Use& use) {
  auto job = std::make_unique<Job>();
  job->verb = verb;
  job->here = Layout::stretch(0, buffer.size());
  job->there = Layout::stretch(at, buffer.size());
  engine::use_buffer(*job, buffer);
  return engine::post_job(engine, remote, std::move(job), options, use);
}

Request post_stretch(Driver& driver, Verb verb, ConstBytes buffer, Remote remote, std::uint64_t at,
                     const TransferOptions& options) noexcept;

[[gnu::noinline]] Request post_examined(Driver& driver, Verb verb, ConstBytes buffer, Remote remote,
                                        std::uint64_t at, const TransferOptions& options) noexcept {
  device::Use use;
  const Status status = runtime::examine(driver, just(buffer), options, use);
  if (status != Status::ok) return {.status = status};
  if (!use) return post_stretch(driver, verb, buffer, remote, at, runtime::as_plain_host(options));
  return in_turn(driver, [&](Engine& engine) {
    return post_stretch_job(engine, verb, buffer, remote, at, options, use);
  });
}

Request post_stretch(Driver& driver, Verb verb, ConstBytes buffer, Remote remote, std::uint64_t at,
                     const TransferOptions& options) noexcept {
  if (!is_valid(buffer)) return bad_argument;
  if (!runtime::is_plain_host(options)) [[unlikely]]
    return post_examined(driver, verb, buffer, remote, at, options);
  return in_turn(driver, [&](Engine& engine) {
    const auto request =
        engine::reach_at_once(engine, remote, verb, runtime::unconst(buffer), at, options);
    return request ? *request : post_stretch_job(engine, verb, buffer, remote, at, options, {});
  });
}

// A copy call must stay within one allocation, so neighbouring pieces in two are kept apart: each
// allocation that begins within the span begins a part.
void cut_at_allocations(Job& job, const device::Placement& placement) {
  std::vector<std::uint64_t> cuts{job.here.lowest, job.here.highest};
  for (const device::Allocation& each : placement.allocations) {
    for (const std::uint64_t edge : {each.base, each.base + each.bytes}) {
      cuts.push_back(std::clamp(edge, job.here.lowest, job.here.highest));
    }
  }
  std::ranges::sort(cuts);
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    const std::uint64_t start = cuts[i - 1];
    if (cuts[i] != start)
      job.buffers.push_back({.start = start, .length = cuts[i] - start, .address = start});
  }
  job.space = job.buffers;
}

// Our side's layout is in addresses, within one buffer that spans all the pieces.
template <typename Piece>
Request post_batch(Driver& driver, Verb verb, std::span<const Piece> pieces, Remote remote,
                   const TransferOptions& options) noexcept {
  if (pieces.size() > max_pieces) return bad_argument;
  device::Use use;
  if (const Status status = runtime::examine(driver, pieces, options, use); status != Status::ok) {
    return {.status = status};
  }
  return post_described(driver, remote, verb, options, use, [&](Job& job) {
    job.here.extents.reserve(pieces.size());
    job.there.extents.reserve(pieces.size());
    for (const Piece& piece : pieces) {
      if (!is_valid(piece.local) || piece.local.size() > PTRDIFF_MAX - job.here.bytes) return false;
      job.here.add_extent(memory::address_of(piece.local.data()), piece.local.size());
      job.there.add_extent(piece.at, piece.local.size());
    }
    if (job.here.measure() != Status::ok) return false;
    const std::uint64_t lowest = job.here.lowest;
    engine::use_buffer(job, {memory::pointer_to(lowest), job.here.highest - lowest}, lowest);
    if (use.placement) cut_at_allocations(job, *use.placement);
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
  std::shared_ptr<memory::Exposure> region{};
  bool valid = false;
};

Request post_pages(Driver& driver, Verb verb, Remote remote, const Pages& pages,
                   const TransferOptions& options, const Near& near) noexcept {
  if (!near.valid || pages.local.size() != pages.remote.size() || pages.local.size() > max_pieces ||
      pages.layout.page_bytes == 0 || !is_valid(std::as_bytes(pages.local)) ||
      !is_valid(std::as_bytes(pages.remote))) {
    return bad_argument;
  }
  device::Use use{.placement = near.region ? near.region->placement : nullptr};
  if (const Status status = runtime::examine(driver, just(near.buffer), options, use);
      status != Status::ok) {
    return {.status = status};
  }
  return post_described(driver, remote, verb, options, use, [&](Job& job) {
    job.here = Layout::paged(pages.local, pages.layout, pages.layout.local);
    job.there = Layout::paged(pages.remote, pages.layout, pages.layout.remote);
    engine::use_buffer(job, near.buffer);
    job.region = near.region;
    if (job.region) job.space = job.region->shape.parts;
    return true;
  });
}

Near in_buffer(ConstBytes buffer) noexcept { return {.buffer = buffer, .valid = is_valid(buffer)}; }

Near in_region(const Driver& driver, const runtime::OwnedRegion* region) noexcept {
  if (region == nullptr || !driver.belongs_to(*region->host)) return {};
  return {.region = region->exposure, .valid = true};
}

// The size of its values, or 0 if it is not valid.
std::size_t bytes_of(const Atomic& atomic) noexcept {
  const memory::Arithmetic arithmetic{.op = atomic.op, .type = atomic.type};
  if (!arithmetic.is_known()) return 0;
  const std::size_t inputs = arithmetic.inputs();
  const std::size_t bytes = inputs != 0 ? atomic.operands.size() : atomic.previous.size();
  const bool valid = is_valid(atomic.operands) && is_valid(atomic.expected) &&
                     is_valid(atomic.previous) && bytes <= max_atomic_bytes &&
                     bytes % arithmetic.value_bytes() == 0 &&
                     atomic.operands.size() + atomic.expected.size() == inputs * bytes &&
                     (atomic.previous.empty() || atomic.previous.size() == bytes);
  return valid ? bytes : 0;
}

template <typename Name>
Remote import_by(Driver& driver, Remote (*add)(Engine&, Peer, Name), Peer owner, Name name) {
  runtime::require_own(driver.birth());
  const Driver::Turn turn(driver);
  if (turn.status() != Status::ok) throw Error(turn.status(), "the endpoint is closed");
  return add(driver.engine, owner, name);
}

}  // namespace

Remote Endpoint::import(Peer owner, ConstBytes key) {
  return import_by(*driver_, engine::import_key, owner, key);
}

Remote Endpoint::import(Peer owner, std::uint64_t id) {
  return import_by(*driver_, engine::import_id, owner, id);
}

Status Endpoint::release(Remote remote) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    return engine.imports.release(remote) ? Status::ok : Status::unknown_region;
  });
}

Request Endpoint::write(ConstBytes from, Remote to, std::uint64_t at,
                        const TransferOptions& options) noexcept {
  return post_stretch(*driver_, Verb::write, from, to, at, options);
}

Request Endpoint::read(Bytes into, Remote from, std::uint64_t at,
                       const TransferOptions& options) noexcept {
  return post_stretch(*driver_, Verb::read, into, from, at, options);
}

Request Endpoint::write_batch(std::span<const WritePiece> pieces, Remote to,
                              const TransferOptions& options) noexcept {
  return post_batch(*driver_, Verb::write, pieces, to, options);
}

Request Endpoint::read_batch(std::span<const ReadPiece> pieces, Remote from,
                             const TransferOptions& options) noexcept {
  return post_batch(*driver_, Verb::read, pieces, from, options);
}

Request Endpoint::write_pages(ConstBytes local, PageList local_pages, Remote remote,
                              PageList remote_pages, const PageLayout& layout,
                              const TransferOptions& options) noexcept {
  return post_pages(*driver_, Verb::write, remote, {local_pages, remote_pages, layout}, options,
                    in_buffer(local));
}

Request Endpoint::write_pages(const Region& local, PageList local_pages, Remote remote,
                              PageList remote_pages, const PageLayout& layout,
                              const TransferOptions& options) noexcept {
  return post_pages(*driver_, Verb::write, remote, {local_pages, remote_pages, layout}, options,
                    in_region(*driver_, local.owned_.get()));
}

Request Endpoint::read_pages(Bytes local, PageList local_pages, Remote remote,
                             PageList remote_pages, const PageLayout& layout,
                             const TransferOptions& options) noexcept {
  return post_pages(*driver_, Verb::read, remote, {local_pages, remote_pages, layout}, options,
                    in_buffer(local));
}

Request Endpoint::read_pages(const Region& local, PageList local_pages, Remote remote,
                             PageList remote_pages, const PageLayout& layout,
                             const TransferOptions& options) noexcept {
  return post_pages(*driver_, Verb::read, remote, {local_pages, remote_pages, layout}, options,
                    in_region(*driver_, local.owned_.get()));
}

Request Endpoint::atomic(Remote remote, std::uint64_t at, const Atomic& atomic,
                         const TransferOptions& options) noexcept {
  const std::size_t bytes = bytes_of(atomic);
  if (bytes == 0) return bad_argument;
  const std::array<ConstBytes, 3> buffers{atomic.operands, atomic.expected, atomic.previous};
  device::Use use;
  const Status status =
      runtime::examine(*driver_, std::span<const ConstBytes>(buffers), options, use);
  if (status != Status::ok || use.placement)
    return {.status = use.placement ? Status::unsupported : status};
  return post_described(*driver_, remote, Verb::atomic, options, use, [&](Job& job) {
    job.arithmetic = {.op = atomic.op, .type = atomic.type};
    job.operands.resize(atomic.operands.size() + atomic.expected.size());
    std::ranges::copy(atomic.expected,
                      std::ranges::copy(atomic.operands, job.operands.begin()).out);
    job.here = Layout::stretch(0, atomic.previous.size());
    job.there = Layout::stretch(at, bytes);
    engine::use_buffer(job, atomic.previous);
    return true;
  });
}

Request Endpoint::notify(Peer to, std::uint64_t value, const TransferOptions& options) noexcept {
  if (options.notify) return bad_argument;
  return in_turn_with(*driver_, std::span<const ConstBytes>(), options,
                      [&](Engine& engine, const device::Use& use) {
                        return engine::post_note(engine, to, value, options, use);
                      });
}

Status Endpoint::hold_notifications(bool held) noexcept {
  return in_turn(*driver_, [&](Engine& engine) {
    engine::hold_notes(engine, held);
    return Status::ok;
  });
}

Request Endpoint::flush(Peer peer, const FlushOptions& options) noexcept {
  return in_turn(*driver_,
                 [&](Engine& engine) { return engine::post_flush(engine, peer, options.context); });
}

Request Endpoint::revoke(Region& region, const RevokeOptions& options) noexcept {
  runtime::OwnedRegion* const owned = region.owned_.get();
  if (owned == nullptr || !driver_->belongs_to(*owned->host)) return bad_argument;
  const Request request = in_turn(*driver_, [&](Engine& engine) {
    return engine::post_revocation(engine, owned->exposure, options.context);
  });
  if (request) owned->accounted_for.store(true, std::memory_order_relaxed);
  return request;
}

}  // namespace polyrail
