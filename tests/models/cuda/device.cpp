#include "models/cuda/device.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <thread>

#include "models/cuda/capture.h"

namespace polyrail::test::cuda::model {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough that code which does not wait for a copy gets ahead of it.
constexpr int least_delay_us = 50;
constexpr int most_delay_us = 250;

struct Devices {
  std::vector<std::shared_ptr<Stream>> busy;  // in the order in which they became so
  std::condition_variable_any for_device;
  std::condition_variable_any for_host;
  std::thread device_thread;
  std::thread host_thread;  // the driver too runs host functions one at a time
  std::minstd_rand random;
};

Devices& devices() {
  static auto* const all = new Devices;
  return *all;
}

thread_local bool running_host_function = false;

bool is_free(const Work& work) {
  return std::ranges::all_of(work.after, [](const auto& earlier) { return earlier->done; });
}

// The newest work first, so that streams which nothing orders overtake each other.
std::shared_ptr<Stream> choose(bool for_host, Clock::time_point& next_due) {
  const auto now = Clock::now();
  for (auto each = devices().busy.rbegin(); each != devices().busy.rend(); ++each) {
    const Work& work = *(*each)->queue.front();
    if (static_cast<bool>(work.on_host) != for_host || !is_free(work)) continue;
    const auto due = work.step ? std::max(work.due, state().paused_until) : work.due;
    if (due <= now) return *each;
    next_due = std::min(next_due, due);
  }
  return nullptr;
}

// Returns whether the work is over. A ruined context runs nothing more.
bool advance(Work& work, Context& context) {
  State& all = state();
  if (work.step && !std::exchange(work.started, true) && all.work_until_failure &&
      (*all.work_until_failure)-- == 0) {
    all.work_until_failure.reset();
    ++all.failures;
    context.ruin = Result::illegal_address;
  }
  if (context.ruin != Result::success) return true;
  if (work.step) return work.step();
  if (work.on_host) {
    all.mutex.unlock();
    running_host_function = true;
    work.on_host();
    running_host_function = false;
    all.mutex.lock();
  }
  return true;
}

void serve(bool for_host) {
  State& all = state();
  auto& wake = for_host ? devices().for_host : devices().for_device;
  std::unique_lock lock(all.mutex);
  while (all.phase == State::Phase::ready) {
    auto next_due = Clock::now() + std::chrono::hours(1);
    const auto stream = choose(for_host, next_due);
    if (!stream) {
      wake.wait_until(lock, next_due);
    } else if (advance(*stream->queue.front(), *stream->context)) {
      *stream->queue.front() = {.done = true};
      stream->queue.pop_front();
      if (stream->queue.empty()) std::erase(devices().busy, stream);
      all.work_done.notify_all();
      (for_host ? devices().for_device : devices().for_host).notify_one();
    } else {
      // Others may look at a copy that is half done.
      lock.unlock();
      lock.lock();
    }
  }
}

// The thread sanitizer sleeps for a second at the exit of a process that still has threads.
void stop_threads() {
  {
    const std::lock_guard lock(state().mutex);
    if (state().phase != State::Phase::ready) return;
    state().phase = State::Phase::ended;
    wake_device();
    state().work_done.notify_all();
  }
  devices().device_thread.join();
  if (devices().host_thread.joinable()) devices().host_thread.join();
}

}  // namespace

std::vector<std::shared_ptr<Work>> work_before(const Stream& stream) {
  std::vector<std::shared_ptr<Work>> last;
  for (const auto& other : devices().busy) {
    const bool take_turns = other->context == stream.context && other->blocking &&
                            stream.blocking && (other->legacy || stream.legacy);
    if (take_turns || other.get() == &stream) last.push_back(other->queue.back());
  }
  return last;
}

std::shared_ptr<Work> enqueue(const std::shared_ptr<Stream>& stream, Work work) {
  if (is_captured(*stream)) return std::make_shared<Work>(Work{.done = true});
  Devices& all = devices();
  if (!all.device_thread.joinable()) {
    all.device_thread = std::thread(serve, false);
    std::atexit(stop_threads);
  }
  if (work.on_host && !all.host_thread.joinable()) all.host_thread = std::thread(serve, true);

  std::ranges::move(work_before(*stream), std::back_inserter(work.after));
  if (work.step) {
    std::uniform_int_distribution delay(least_delay_us, most_delay_us);
    work.due = Clock::now() + std::chrono::microseconds(delay(all.random));
  }
  if (stream->queue.empty()) {
    all.busy.push_back(stream);
    wake_device();
  }
  return stream->queue.emplace_back(std::make_shared<Work>(std::move(work)));
}

void wait_for(const std::shared_ptr<Work>& work) {
  // Work that is waited for need not be late, and may then overtake more of the rest.
  for (const auto& stream : devices().busy) {
    const auto found = std::ranges::find(stream->queue, work);
    if (found == stream->queue.end()) continue;
    std::for_each(stream->queue.begin(), found + 1, [](auto& earlier) { earlier->due = {}; });
    devices().for_device.notify_one();
  }
  State& all = state();
  all.work_done.wait(all.mutex, [&] { return work->done || all.phase == State::Phase::ended; });
  require(work->done, Result::deinitialized);
}

void drain(const Context& context) {
  std::vector<std::shared_ptr<Work>> last;
  for (const auto& stream : devices().busy) {
    if (stream->context == &context) last.push_back(stream->queue.back());
  }
  for (const auto& work : last) wait_for(work);
}

void wake_device() {
  devices().for_device.notify_one();
  devices().for_host.notify_one();
}

std::size_t unfinished_work() {
  std::size_t count = 0;
  for (const auto& stream : devices().busy) {
    count += std::ranges::count_if(stream->queue, [](const auto& work) { return !!work->step; });
  }
  return count;
}

bool in_host_function() { return running_host_function; }

}  // namespace polyrail::test::cuda::model
