// An endpoint's beginning and end, and its chores.
#include "runtime/driver.h"

#include <algorithm>

#include "engine/closing.h"
#include "engine/fencing.h"
#include "os/system.h"
#include "runtime/traffic_report.h"

namespace polyrail::runtime {
namespace {

wire::HostId host_id() {
  const std::uint64_t hash = os::host_hash();
  const std::uint64_t folded = hash ^ (hash >> 48U);
  return load<wire::HostId>(reinterpret_cast<const std::byte*>(&folded));
}

}  // namespace

Driver::Driver(std::shared_ptr<Host> host, const EndpointOptions& options)
    : host_(std::move(host)),
      shared_(options.shared),
      services_{.settings = host_->settings.values,
                .log = host_->log,
                .regions = host_->regions,
                .poller = poller_,
                .traffic = traffic_,
                .identity = os::random_number(),
                .host = host_id()},
      engine(open_rails(options), host_->log, host_->regions) {
  engine.now = os::now();
  host_->service.add(*this);
}

engine::Options Driver::open_rails(const EndpointOptions& wanted) {
  rails_ = host_->rails.open(services_, host_->pinning);
  engine::Options options{
      .card = {.identity = services_.identity, .host = services_.host, .ips = {}},
      .rails = {},
      .peer_timeout = services_.settings.peer_timeout,
      .eager_credit = services_.settings.eager_credit,
      .strict = services_.settings.strict,
      .announce_events = wanted.announce_events,
      .node_of = os::node_of,
      .copier = &copier_};
  if (!services_.settings.rails.allows("cuda_ipc")) options.features &= ~wire::feature::gpu;
  // Silent callers must not use up the descriptors of the whole process.
  options.max_strangers = std::min(options.max_strangers, os::open_file_limit() / 4);
  os::fill_random(options.card.secret);
  for (const auto& rail : rails_) {
    rail->describe(options.card);
    options.rails.push_back(rail.get());
  }
  return options;
}

// An application that was never told of unfenced buffers is about to free them, so they are
// waited for, even if that lasts as long as their sender stays stopped.
Driver::~Driver() {
  if (close(services_.settings.peer_timeout).unfenced != 0) {
    wait_until([&] { return engine.fencing.empty(); }, forever);
  }
  host_->service.remove(*this);
  engine::bequeath_unfenced(engine);
}

[[gnu::noinline]] bool Driver::pass_with_chores(std::size_t appetite) noexcept {
  watch_.chores_done();
  engine.now = os::now();
  if (engine.now < engine.timing_until) watch_.request_chores();
  poller_.dispatch();
  for (const auto& rail : rails_) rail->attend(engine.now);
  const bool worked = engine.progress(appetite);
  if (engine.next_deadline() > engine.now) return worked;
  engine.run_timers();
  engine.progress(appetite);
  return worked || !engine.completions.empty();
}

Status Driver::drain(Duration timeout) noexcept {
  {
    const Turn turn(*this, true);
    if (turn.status() == Status::forked) return Status::forked;
    if (!std::exchange(closing_, true)) engine::begin_close(engine);
  }
  return wait_until([&] { return engine.channels == 0; }, timeout);
}

CloseReport Driver::close(Duration timeout) noexcept {
  {
    const Turn turn(*this, true);
    if (turn.status() == Status::forked || std::exchange(close_called_, true))
      return {.status = turn.status() == Status::forked ? Status::forked : Status::closed};
  }
  drain(timeout);
  {
    const Turn turn(*this, true);
    engine::abandon_channels(engine);
    engine.options.rails.clear();
    rails_.clear();
  }
  wait_until([&] { return engine.fencing.empty(); }, engine::fence_patience);

  const Turn turn(*this, true);
  engine.now = os::now();
  engine::check_fences(engine);
  closed_ = true;
  if (services_.settings.report) report_traffic(traffic_);
  CloseReport report{.undelivered = engine.undelivered};
  engine.fencing.for_each([&](const engine::Transfer&) { ++report.unfenced; });
  if (report.unfenced != 0) {
    report.status = Status::unfenced;
  } else if (report.undelivered != 0) {
    const Status because = engine.undelivered_because;
    report.status = because == Status::cancelled ? Status::timed_out : because;
  }
  return report;
}

}  // namespace polyrail::runtime
