#include "simulation/errands.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "engine/rma/imports.h"
#include "engine/rma/initiator.h"
#include "engine/rma/revocation.h"
#include "simulation/check.h"
#include "simulation/contents.h"
#include "support/layouts.h"

namespace polyrail::sim {

using wire::Verb;

Errands::Errands(Network& network, const Party& from, const Party& to, std::size_t count)
    : Flow(network, from, to),
      errands_(count),
      peer_(from.node->add(*to.node)),
      revocation_{.flow = this, .number = count} {
  std::size_t total = sizeof(std::uint64_t);
  for (std::size_t number = 0; number < count; ++number) {
    Errand& errand = errands_[number];
    errand = {.ticket = {.flow = this, .number = number},
              .verb = static_cast<Verb>(network.below(5) / 2),
              .at = total,
              .size = pick_size(network),
              .page_bytes = network.one_in(3) ? 8 + network.below(600) : 0,
              .notifies = network.one_in(2)};
    errand.only_notifies = errand.notifies && errand.verb == Verb::write && network.one_in(4);
    if (errand.page_bytes != 0) errand.size -= errand.size % errand.page_bytes;
    if (errand.verb == Verb::atomic || errand.only_notifies) errand.size = errand.page_bytes = 0;
    total += errand.size;
  }
  memory_.resize(total);
  for (const Errand& errand : errands_) {
    if (errand.verb == Verb::read) {
      std::ranges::copy(contents(errand.ticket.number, errand.size), stretch(errand).begin());
    }
  }
  const std::size_t cut = 8 + network.below(total - 7);
  const std::array<Bytes, 2> buffers{Bytes(memory_).first(cut), Bytes(memory_).subspan(cut)};
  region_ = to.node->regions.expose(buffers, Access::all, {.counted = true});
  engine::Engine& engine = from.node->engine;
  remote_ = network.one_in(2) ? engine::import_key(engine, peer_, region_->key)
                              : engine::import_id(engine, peer_, region_->descriptor.key.id);
}

bool Errands::post_some() {
  const auto may_post = [&] { return from_.may_post() && posted_ < errands_.size(); };
  for (auto n = network_.below(6); n != 0 && may_post(); --n) post(errands_[posted_++]);
  return may_post();
}

std::unique_ptr<engine::RmaOp> Errands::make_job(Errand& errand) {
  auto job = std::make_unique<engine::RmaOp>();
  job->verb = errand.verb;
  errand.local.resize(errand.verb == Verb::atomic ? sizeof(std::uint64_t) : errand.size);
  if (errand.verb == Verb::write) {
    std::ranges::copy(contents(errand.ticket.number, errand.size), errand.local.begin());
  }
  engine::use_buffer(*job, errand.local);
  job->here = test::stretch_layout(0, errand.local.size());
  job->there =
      test::stretch_layout(errand.verb == Verb::atomic ? 0 : errand.at, errand.local.size());
  if (errand.page_bytes != 0) {
    std::vector<std::uint32_t> pages(errand.size / errand.page_bytes);
    std::iota(pages.rbegin(), pages.rend(), 0);
    job->there = test::paged_layout(pages, {.page_bytes = errand.page_bytes}, {.start = errand.at});
  } else if (errand.verb == Verb::atomic) {
    // Each swaps its own number in, and so has to find that of the one before.
    job->arithmetic = {.op = AtomicOp::swap, .type = AtomicType::uint64};
    errand.at = atomics_posted_++;
    job->keep_operands(std::as_bytes(std::span(&atomics_posted_, 1)), {});
  }
  return job;
}

void Errands::post(Errand& errand) {
  // Each atomic has to be applied, so none is left to fail for an earlier write.
  const bool fence = network_.one_in(20) && !(errand.notifies && errand.verb == Verb::atomic);
  errand.follows_all = errand.only_notifies || (fence && errand.notifies);
  const auto note = std::bit_cast<std::uint64_t>(&errand.ticket);
  const TransferOptions options{.context = &errand.ticket,
                                .notify = errand.notifies ? std::optional(note) : std::nullopt,
                                .counter = &counter_,
                                .fence = fence};
  engine::Engine& engine = from_.node->engine;
  errand.request = errand.only_notifies
                       ? engine::post_notification(engine, peer_, note, options)
                       : engine::post_rma(engine, remote_, make_job(errand), options);
  from_.node->settle();
  if (errand.request) return;
  ++refused_;
  end(errand, errand.request.status);
}

void Errands::meddle() {
  if (posted_ == 0) return;
  if (network_.one_in(16) && to_.may_post() && !std::exchange(revoking_, true)) {
    const Request request = engine::post_revocation(to_.node->engine, region_, &revocation_);
    check(request.status == Status::ok, "a revocation was refused");
    to_.node->settle();
    return;
  }
  Errand& errand = errands_[pick_recent(posted_)];
  if (errand.status != Status::busy || errand.verb == Verb::atomic || !from_.may_post()) return;
  errand.cancelled |= cancel(*from_.node, errand.request, network_.one_in(2)) == Status::ok;
  if (errand.cancelled) errand.told_at = std::min(errand.told_at, posted_);
}

void Errands::on_completion(const Completion& completion, std::size_t number) {
  if (number == revocation_.number) {
    check(completion.status == Status::ok && !std::exchange(revoked_, true),
          "a revocation ended with {}", to_string(completion.status));
    reuse(memory_);
    return;
  }
  Errand& errand = errands_[number];
  if (completion.operation == Operation::notification) return on_notification(errand);
  check(errand.status == Status::busy &&
            errand.unfenced == (completion.operation == Operation::quiet),
        "operation {} ended twice", number);
  if (completion.status == Status::unfenced) {
    errand.unfenced = true;
    return;
  }
  end(errand, errand.unfenced ? Status::unfenced : completion.status);
}

void Errands::on_notification(Errand& errand) {
  check(errand.notifies && !std::exchange(errand.notified, true), "operation {} notified twice",
        errand.ticket.number);
  if (errand.verb == Verb::read) reuse_stretch(errand);
  if (errand.verb == Verb::write && !errand.reused && !revoked_) {
    check_bytes(errand, stretch(errand));
  }
  if (!errand.only_notifies) return;
  for (const Errand& earlier : std::span(errands_).first(errand.ticket.number)) {
    const bool has_ended = from_.node == nullptr || earlier.status != Status::busy ||
                           !from_.node->completions.empty() || from_.node->engine.has_news();
    check(has_ended, "notification {} overtook an earlier operation", errand.ticket.number);
  }
}

void Errands::end(Errand& errand, Status status) {
  errand.status = status;
  errand.told_at = std::min(errand.told_at, posted_);
  ++ended_;
  const bool ours = status == Status::cancelled || status == Status::unfenced;
  const bool gone = status == Status::revoked || status == Status::unknown_region;
  const bool doomed = errand.follows_all && follows_unseen_failure(errand);
  check(!doomed || status != Status::ok, "notification {} announced a write that failed unseen",
        errand.ticket.number);
  check(status == Status::ok || excuses(from_, status) || (ours && errand.cancelled) ||
            (gone && revoking_) ||
            (errand.follows_all && ours && std::ranges::any_of(errands_, &Errand::cancelled)),
        "operation {} ended with {}", errand.ticket.number, to_string(status));
  check(counter_.succeeded + counter_.failed + refused_ >= ended_, "the counter lags");
  if (status == Status::ok && !errand.only_notifies) check_success(errand);
  reuse(errand.local);
  reuse_stretch(errand);
}

bool Errands::follows_unseen_failure(const Errand& note) const {
  const std::size_t number = note.ticket.number;
  return std::ranges::any_of(std::span(errands_).first(number), [&](const Errand& earlier) {
    return earlier.verb != Verb::read && !earlier.only_notifies && earlier.told_at > number &&
           earlier.status != Status::ok && earlier.status != Status::busy && !earlier.unfenced;
  });
}

void Errands::check_success(const Errand& errand) {
  ++succeeded_.at(static_cast<std::size_t>(errand.verb));
  if (errand.verb == Verb::read) check_bytes(errand, errand.local);
  if (errand.verb == Verb::write && !revoked_) check_bytes(errand, stretch(errand));
  check(errand.verb != Verb::atomic || load<std::uint64_t>(errand.local.data()) == errand.at,
        "atomic {} was lost, doubled or reordered", errand.ticket.number);
  if (to_.node == nullptr) return;
  const RegionCounts counts = to_.node->regions.counts(*region_);
  check(counts.writes >= succeeded_[0] && counts.atomics >= succeeded_[2],
        "the region's counts lag behind operation {}", errand.ticket.number);
}

void Errands::reuse_stretch(Errand& errand) {
  if (errand.verb != Verb::atomic && !std::exchange(errand.reused, true)) reuse(stretch(errand));
}

void Errands::check_bytes(const Errand& errand, ConstBytes landed) const {
  const ConstBytes wanted = contents(errand.ticket.number, errand.size);
  const std::size_t step = errand.page_bytes != 0 ? errand.page_bytes : errand.size;
  for (std::size_t at = 0; at < errand.size; at += step) {
    check(same(wanted.subspan(at, step), landed.subspan(errand.size - step - at, step)),
          "operation {} has wrong bytes", errand.ticket.number);
  }
}

const char* Errands::awaited() const {
  if (from_.may_post() && posted_ < errands_.size()) return "its turn";
  if (from_.node != nullptr && ended_ != posted_) return "a one-sided operation";
  return to_.node != nullptr && revoking_ != revoked_ ? "a revocation" : nullptr;
}

void Errands::check_afterwards() const {
  check(!revoked_ || untouched(memory_), "bytes landed in a revoked region");
  const bool undisturbed = from_.well() && to_.well();
  for (const Errand& errand : errands_) {
    const std::size_t number = errand.ticket.number;
    check(!errand.reused || untouched(std::span(memory_).subspan(errand.at, errand.size)),
          "bytes of write {} landed after its end", number);
    check(errand.status == Status::busy || untouched(errand.local),
          "bytes of read {} landed after its end", number);
    const bool due = errand.notifies && errand.status == Status::ok;
    check(errand.notified || !due || !to_.well() || from_.fate == Party::Fate::crashed,
          "operation {} succeeded, and did not notify", number);
    // A read can be called off when all of it has landed.
    check(!errand.notified || due || !undisturbed || errand.unfenced ||
              (errand.verb == Verb::read && errand.cancelled),
          "operation {} failed, and notified", number);
  }
  if (undisturbed) check_counts();
}

void Errands::check_counts() const {
  const std::uint64_t ok = std::ranges::count(errands_, Status::ok, &Errand::status);
  const std::uint64_t in_doubt = std::ranges::count(errands_, true, &Errand::cancelled);
  check(counter_.succeeded + counter_.failed == errands_.size() && counter_.succeeded >= ok &&
            counter_.succeeded <= ok + in_doubt,
        "the counter is wrong");
  const RegionCounts counts = to_.node->regions.counts(*region_);
  check(counts.atomics == succeeded_[2] && counts.writes <= succeeded_[0] + in_doubt &&
            counts.reads <= succeeded_[1] + in_doubt && (revoked_ || counts.reads >= succeeded_[1]),
        "the region's counts are wrong");
  check(revoked_ || load<std::uint64_t>(memory_.data()) == atomics_posted_,
        "an atomic was applied again");
}

}  // namespace polyrail::sim
