#include "simulation/one_sided_workload.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/cancelling.h"
#include "engine/completions.h"
#include "engine/importing.h"
#include "engine/posting.h"
#include "engine/revoking.h"
#include "simulation/contents.h"

namespace polyrail::sim {

using memory::Layout;
using wire::Verb;

Errands::Errands(Network& network, Node& from, Node& to, std::size_t count)
    : network_(network), from_(from), to_(to) {
  std::size_t total = sizeof(std::uint64_t);
  for (std::size_t number = 0; number < count; ++number) {
    Errand errand{.number = number,
                  .verb = static_cast<Verb>(network.below(5) / 2),
                  .at = total,
                  .size = pick_size(network),
                  .page_bytes = network.below(3) == 0 ? 8 + network.below(64) : 0,
                  .notifies = network.below(2) == 0,
                  .local = {}};
    if (errand.page_bytes != 0) errand.size -= errand.size % errand.page_bytes;
    if (errand.verb == Verb::atomic) errand.size = errand.page_bytes = 0;
    total += errand.size;
    errands_.push_back(errand);
  }
  memory_.resize(total);
  for (const Errand& errand : errands_) {
    if (errand.verb == Verb::read) {
      std::ranges::copy(contents(errand.number, errand.size), stretch(errand).begin());
    }
  }
  const std::size_t cut = 8 + network.below(total - 7);
  const std::array<Bytes, 2> buffers{Bytes(memory_).first(cut), Bytes(memory_).subspan(cut)};
  region_ = to.regions.expose(buffers, Access::all, {.counted = true});
  const Peer peer = from.add(to);
  remote_ = network.below(2) == 0 ? engine::import_key(from.engine, peer, region_->key)
                                  : engine::import_id(from.engine, peer, region_->shape.key.id);
}

void Errands::post_some() {
  for (auto n = network_.below(4); n > 1 && posted_ < errands_.size(); --n)
    post(errands_[posted_++]);
}

void Errands::post(Errand& errand) {
  auto job = std::make_unique<engine::Job>();
  job->verb = errand.verb;
  errand.local.resize(errand.verb == Verb::atomic ? sizeof(std::uint64_t) : errand.size);
  if (errand.verb == Verb::write) {
    std::ranges::copy(contents(errand.number, errand.size), errand.local.begin());
  }
  engine::use_buffer(*job, errand.local);
  job->here = Layout::stretch(0, errand.local.size());
  job->there = Layout::stretch(errand.verb == Verb::atomic ? 0 : errand.at, errand.local.size());
  if (errand.page_bytes != 0) {
    std::vector<std::uint32_t> pages(errand.size / errand.page_bytes);
    std::iota(pages.rbegin(), pages.rend(), 0);
    job->there = Layout::paged(pages, {.page_bytes = errand.page_bytes}, {.start = errand.at});
  } else if (errand.verb == Verb::atomic) {
    // Each swaps its own number in, and so has to find that of the one before.
    job->arithmetic = {.op = AtomicOp::swap, .type = AtomicType::uint64};
    job->operands.resize(sizeof(std::uint64_t));
    errand.at = atomics_posted_++;
    store(job->operands.data(), atomics_posted_);
  }
  errand.request =
      engine::post_job(from_.engine, remote_, std::move(job),
                       {.context = &errand,
                        .notify = errand.notifies ? std::optional(errand.number) : std::nullopt,
                        .counter = &counter_,
                        .fence = network_.below(20) == 0});
  ASSERT_TRUE(errand.request);
  from_.engine.settle();
}

void Errands::cancel_one() {
  if (posted_ == 0) return;
  const Errand& errand = errands_[posted_ - 1 - network_.below(std::min<std::size_t>(posted_, 8))];
  engine::Op* const op = engine::find_request(from_.engine, errand.request.id);
  if (op == nullptr || errand.verb == Verb::atomic) return;
  engine::cancel(from_.engine, *op, network_.below(2) == 0);
  from_.engine.settle();
}

void Errands::revoke() {
  if (std::exchange(revoking_, true)) return;
  ASSERT_TRUE(engine::post_revocation(to_.engine, region_, nullptr));
  to_.engine.settle();
}

void Errands::check_bytes(const Errand& errand, ConstBytes landed) const {
  const ConstBytes wanted = contents(errand.number, errand.size);
  const std::size_t step = errand.page_bytes != 0 ? errand.page_bytes : errand.size;
  for (std::size_t at = 0; at < errand.size; at += step) {
    ASSERT_TRUE(same(wanted.subspan(at, step), landed.subspan(errand.size - step - at, step)))
        << "operation " << errand.number << " has wrong bytes";
  }
}

void Errands::end(Errand& errand, Status status) {
  ASSERT_EQ(std::exchange(errand.status, status), Status::busy) << "it ended twice";
  ++ended_;
  if (status == Status::ok) {
    if (errand.notifies && !errand.notified) ++notes_due_;
    if (errand.verb == Verb::read) check_bytes(errand, errand.local);
    if (errand.verb == Verb::write && !revoked_) check_bytes(errand, stretch(errand));
    if (errand.verb == Verb::atomic) {
      ASSERT_EQ(load<std::uint64_t>(errand.local.data()), errand.at)
          << "lost, doubled or reordered";
    }
  }
  std::ranges::fill(errand.local, reused);
  if (errand.verb != Verb::atomic) std::ranges::fill(stretch(errand), reused);
}

void Errands::on_completion(const Completion& completion) {
  Errand& errand = *static_cast<Errand*>(completion.context);
  if (completion.status == Status::unfenced) {
    errand.unfenced = true;
    return;
  }
  ASSERT_EQ(completion.operation == Operation::quiet, errand.unfenced);
  end(errand, errand.unfenced ? Status::unfenced : completion.status);
}

void Errands::on_notification(const Completion& completion) {
  Errand& errand = errands_.at(completion.data);
  ASSERT_TRUE(errand.notifies && !std::exchange(errand.notified, true)) << "notified twice";
  if (errand.status == Status::ok) --notes_due_;
  if (errand.verb == Verb::write && errand.status == Status::busy && !revoked_) {
    check_bytes(errand, stretch(errand));
  }
}

void Errands::take_completions() {
  for (const Completion& completion : std::exchange(to_.completions, {})) {
    if (completion.operation == Operation::notification) {
      on_notification(completion);
    } else if (completion.status == Status::ok) {
      revoked_ = true;
      std::ranges::fill(memory_, reused);
    }
  }
  for (const Completion& completion : std::exchange(from_.completions, {}))
    on_completion(completion);
}

bool Errands::done() const {
  return ended_ == errands_.size() && notes_due_ == 0 && revoked_ == revoking_;
}

std::size_t Errands::ended_as(Status status) const {
  return std::ranges::count(errands_, status, &Errand::status);
}

void Errands::check_afterwards() {
  take_completions();
  const auto untouched = [](ConstBytes bytes) {
    return bytes.empty() || (bytes[0] == reused && same(bytes.subspan(1), bytes));
  };
  ASSERT_TRUE(untouched(std::span(memory_).subspan(revoked_ ? 0 : 8))) << "bytes landed late";
  std::array<std::uint64_t, 3> succeeded{};
  for (const Errand& errand : errands_) {
    ASSERT_TRUE(untouched(errand.local)) << "bytes of read " << errand.number << " landed late";
    if (errand.status == Status::ok) ++succeeded.at(static_cast<std::size_t>(errand.verb));
    if (errand.verb != Verb::read && errand.status != Status::unfenced) {
      ASSERT_EQ(errand.notified, errand.notifies && errand.status == Status::ok);
    }
  }
  EXPECT_EQ(counter_.succeeded + counter_.failed, errands_.size());
  if (ended_as(Status::ok) != errands_.size()) return;
  const RegionCounts counts = to_.regions.counts(*region_);
  EXPECT_EQ(counts.writes, succeeded[0]);
  EXPECT_EQ(counts.atomics, succeeded[2]);
  if (!revoked_) {
    EXPECT_EQ(counts.reads, succeeded[1]);
  }
}

}  // namespace polyrail::sim
