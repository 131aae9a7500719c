// The exported functions, which count calls and fail on demand, and the controls.
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "models/cuda/capture.h"
#include "models/cuda/device.h"
#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {
namespace {

struct Entry {
  std::string_view symbol;
  std::uint64_t calls = 0;
  Result failure = Result::success;
  std::uint64_t passes_left = 0;
  std::uint64_t failures_left = 0;
};

#define CUDA_ENTRY(symbol, name, parameters, arguments) Entry{#symbol},
constinit std::array entries{CUDA_FUNCTIONS(CUDA_ENTRY)};
#undef CUDA_ENTRY

Entry& entry_of(std::string_view symbol) {
  auto* const found = std::ranges::find(entries, symbol, &Entry::symbol);
  if (found == entries.end()) violation("there is no function " + std::string(symbol));
  return *found;
}

bool needs_init(std::string_view symbol) {
  return symbol != "cuInit" && symbol != "cuGetErrorName";
}

template <typename Body>
Result enter(Entry& entry, const Body& body) {
  if (in_host_function()) violation(std::string(entry.symbol) + " was called by a host function");
  const std::lock_guard lock(state().mutex);
  ++entry.calls;
  if (entry.passes_left != 0) {
    --entry.passes_left;
  } else if (entry.failures_left != 0) {
    --entry.failures_left;
    ++state().failures;
    return entry.failure;
  }
  if (state().phase != State::Phase::ready && needs_init(entry.symbol)) {
    return state().phase == State::Phase::ended ? Result::deinitialized : Result::not_initialized;
  }
  try {
    check_against_captures(entry.symbol);
    return body();
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

class TheControls final : public Controls {
 public:
  [[nodiscard]] std::uint64_t calls(const std::string& symbol) const override {
    const std::lock_guard lock(state().mutex);
    return entry_of(symbol).calls;
  }

  void fail(const std::string& symbol, Result result, std::uint64_t after,
            std::uint64_t times) override {
    const std::lock_guard lock(state().mutex);
    Entry& entry = entry_of(symbol);
    entry.failure = result;
    entry.passes_left = after;
    entry.failures_left = times;
  }

  void fail_on_device(std::uint64_t after) override {
    const std::lock_guard lock(state().mutex);
    state().work_until_failure = after;
  }

  std::uint64_t stop_failing() override {
    const std::lock_guard lock(state().mutex);
    for (Entry& entry : entries) entry.failures_left = 0;
    state().work_until_failure.reset();
    return std::exchange(state().failures, 0);
  }

  void limit_memory(std::size_t device_bytes, std::size_t pinned_bytes) override {
    const std::lock_guard lock(state().mutex);
    state().device_limit = device_bytes;
    state().pinned_limit = pinned_bytes;
  }

  void pause(std::chrono::nanoseconds time) override {
    const std::lock_guard lock(state().mutex);
    state().paused_until = std::chrono::steady_clock::now() + time;
    wake_device();
  }

  [[nodiscard]] std::size_t unfinished() const override {
    const std::lock_guard lock(state().mutex);
    return unfinished_work();
  }

  [[nodiscard]] Held held() const override {
    State& all = state();
    const std::lock_guard lock(all.mutex);
    Held held{.pinned_bytes = bytes_pinned(),
              .reservations = all.space.reservations.size(),
              .streams = all.streams.size(),
              .events = all.events.size(),
              .modules = all.modules.size()};
    std::set<const Block*> opened;
    for (const auto& [start, mapping] : all.space.mappings) {
      if (mapping->kind == Kind::opened) {
        opened.insert(mapping->block.get());
      } else if (mapping->kind != Kind::mapped && !mapping->on_host()) {
        ++held.allocations;
      }
    }
    held.ipc_mappings = opened.size();
    for (const Block* block : all_blocks()) {
      if (block->imported() && !opened.contains(block)) ++held.imported_blocks;
    }
    for (const auto& [handle, reference] : all.blocks) held.block_handles += reference.count;
    for (const auto& [handle, context] : all.contexts)
      held.context_references += context.references;
    return held;
  }
};

State* make_state() {
  // The child of a process that has called cuInit cannot use the driver.
  pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); },
                 [] {
                   if (state().phase == State::Phase::ready) state().phase = State::Phase::forked;
                   state().mutex.unlock();
                 });
  return new State;
}

}  // namespace

// Never destroyed: a program may call the driver from any destructor of its own.
State& state() {
  static State* const all = make_state();
  return *all;
}

void violation(const std::string& what) {
  std::fprintf(stderr, "CUDA model: %s\n", what.c_str());
  std::abort();
}

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define CUDA_EXPORT(symbol, name, parameters, arguments)               \
  extern "C" [[gnu::visibility("default")]] Result symbol parameters { \
    static Entry& entry = entry_of(#symbol);                           \
    return enter(entry, [&] { return model::name arguments; });        \
  }
CUDA_FUNCTIONS(CUDA_EXPORT)
#undef CUDA_EXPORT
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

extern "C" [[gnu::visibility("default")]] Controls* cuda_model_controls() {
  static TheControls controls;
  return &controls;
}

}  // namespace polyrail::test::cuda::model
