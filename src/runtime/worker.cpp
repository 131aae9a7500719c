// An endpoint's beginning and end, and its chores.
#include "runtime/worker.h"

#include <malloc.h>
#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "engine/bulk/quiesce.h"
#include "engine/closing.h"
#include "os/address_space.h"
#include "os/control_group.h"
#include "os/interrupt.h"
#include "os/launcher.h"
#include "os/system.h"
#include "runtime/traffic_report.h"

namespace polyrail::runtime {
namespace {

// Closing says what it waits for once it has taken `long_close`. It sleeps in slices of
// `interrupt_check`, to notice Ctrl-C.
constexpr Duration long_close = std::chrono::seconds(2);
constexpr Duration interrupt_check = std::chrono::milliseconds(100);

// Reads the clock of os::now(), as of the last tick, at a fifth of the cost.
Time coarse_now() noexcept {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

std::uint64_t stash_limit() {
  static const std::uint64_t memory = std::min(os::total_memory(), os::group_memory_limit());
  return memory / 4 / os::launcher_local_ranks();
}

wire::HostId host_id() {
  const std::uint64_t hash = os::host_hash();
  const std::uint64_t folded = hash ^ (hash >> 48U);
  return load<wire::HostId>(reinterpret_cast<const std::byte*>(&folded));
}

wire::Origin own_origin() {
  wire::Origin origin{.rank = os::launcher_rank().value_or(wire::no_rank),
                      .pid = static_cast<std::uint32_t>(getpid())};
  os::host_name().copy(origin.host.data(), origin.host.size());
  return origin;
}

}  // namespace

Worker::Worker(std::shared_ptr<Host> host, const EndpointOptions& options)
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

engine::Options Worker::open_rails(const EndpointOptions& wanted) {
  rails_ = host_->rails.open(services_, host_->pinning);
  engine::Options options{
      .info = {.identity = services_.identity, .host = services_.host, .ips = {}},
      .origin = own_origin(),
      .rails = {},
      .peer_timeout = services_.settings.peer_timeout,
      .eager_credit = services_.settings.eager_credit,
      .fetch_unmatched = services_.settings.fetch_unmatched,
      .stash_limit = stash_limit(),
      .cuda_ipc = services_.settings.rails.allows("cuda_ipc"),
      .strict = services_.settings.strict,
      .announce_events = wanted.announce_events,
      .announce_losses = wanted.announce_losses,
      .relayed = wanted.relayed,
      .quiet_only = wanted.quiet_only,
      .clock = coarse_now,
      .precise_clock = os::now,
      .trim_heap = [] { malloc_trim(0); },
      .is_writable = os::is_writable,
      .node_of = os::node_of,
      .copier = &copier_};
  // Incoming connections that stay silent must not use up the descriptors of the whole process.
  options.max_strangers = std::min(options.max_strangers, os::open_file_limit() / 4);
  os::fill_random(options.info.secret);
  os::fill_random(options.nonce_seed);
  // libsodium would abort without the kernel's randomness, whose absence has thrown by now.
  static const bool has_sodium = sodium_init() >= 0;
  if (!has_sodium) throw Error(Status::out_of_resources, "cannot initialise libsodium");
  for (const auto& rail : rails_) {
    rail->describe(options.info);
    options.rails.push_back(rail.get());
  }
  return options;
}

// An application that was never told of unfenced buffers is about to free them. So the destructor
// waits for them, even if that lasts as long as their sender stays stopped.
Worker::~Worker() {
  if (close(forever).unfenced != 0) {
    wait_until([&](bool) { return engine.bulk.quiescing.empty(); }, forever);
  }
  host_->service.remove(*this);
  engine::bequeath_unfenced(engine);
}

[[gnu::noinline]] bool Worker::progress_with_chores(std::size_t budget) noexcept {
  watch_.chores_done();
  if (std::exchange(engine.demanded, false)) watch_.note_demand();
  engine.now = os::now();
  if (engine.now < engine.stream.timing_until) watch_.request_chores();
  if (!engine.unattended) set_timer(watch_.put_off(engine.now));
  poller_.dispatch();
  for (const auto& rail : rails_) rail->attend(engine.now);
  const bool worked = engine::progress(engine, budget);
  if (engine::next_deadline(engine) > engine.now) return worked;
  engine::run_timers(engine);
  engine::progress(engine, budget);
  return worked || !engine.completions.empty();
}

// With `matches`, a send that asked for its match is waited for until the timeout, however long.
Status Worker::begin_close(bool matches) noexcept {
  const Guard guard(*this, true);
  if (guard.status() == Status::forked) return Status::forked;
  if (!std::exchange(closing_, true)) {
    engine.now = os::now();
    tell_of_close_at_ = engine.now + long_close;
    engine::finish_gpu_messages(engine);
    engine::begin_close(engine);
  }
  if (matches) engine.courteous_until = never;
  return Status::ok;
}

Status Worker::drain(Duration timeout) noexcept {
  if (const Status status = begin_close(false); status != Status::ok) return status;
  const Time deadline = after(os::now(), std::max(timeout, Duration::zero()));
  const auto drained = [&](bool /*passed*/) {
    if (engine.channels != 0 && engine.now >= tell_of_close_at_) {
      tell_of_close_at_ = never;
      engine::tell_of_wait(engine);
    }
    return engine.channels == 0;
  };
  // A wait for a stopped peer makes no pass by itself, so the first wait ends in time for the log
  // to say what closing waits for.
  const Status status = wait_until(drained, std::min(timeout, long_close));
  const Duration left = deadline - os::now();
  return status == Status::timed_out && left > Duration::zero() ? wait_until(drained, left)
                                                                : status;
}

CloseReport Worker::close(Duration timeout) noexcept {
  {
    const Guard guard(*this, true);
    if (guard.status() == Status::forked) return {.status = Status::forked};
    if (std::exchange(close_called_, true)) return {.status = Status::closed};
  }
  begin_close(timeout != forever);
  if (timeout != forever) {
    drain(timeout);
  } else if (drain(Duration::zero()) == Status::timed_out) {
    // While this thread sleeps, the service thread goes on with the work.
    const os::InterruptWatch watch;
    Status status = drain(interrupt_check);
    while (status == Status::timed_out && !watch.sleep(interrupt_check))
      status = drain(Duration::zero());
  }
  {
    const Guard guard(*this, true);
    engine::abandon_channels(engine);
    engine.options.rails.clear();
    rails_.clear();
  }
  wait_until([&](bool) { return engine.bulk.quiescing.empty(); }, engine::quiesce_patience);

  const Guard guard(*this, true);
  engine.now = os::now();
  engine::check_quiescing(engine);
  closed_ = true;
  if (services_.settings.report) report_traffic(traffic_);
  CloseReport report{.undelivered = engine.undelivered};
  engine.bulk.quiescing.for_each([&](const engine::Transfer&) { ++report.unfenced; });
  if (report.unfenced != 0) {
    report.status = Status::unfenced;
  } else if (report.undelivered != 0) {
    const Status because = engine.undelivered_because;
    report.status = because == Status::cancelled ? Status::timed_out : because;
  }
  return report;
}

}  // namespace polyrail::runtime
