// All that the model knows, behind one mutex, which every entry point holds.
//
// A call that the driver would refuse throws its Result. What the driver leaves undefined ends the
// process, by violation(), so that no test can overlook it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "models/cuda/address_space.h"
#include "models/cuda/controls.h"
#include "models/cuda/functions.h"

namespace polyrail::test::cuda::model {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUDA_DECLARE(symbol, name, parameters, arguments) Result name parameters;
CUDA_FUNCTIONS(CUDA_DECLARE)
#undef CUDA_DECLARE

struct Refusal {
  Result result;
};

inline void require(bool condition, Result otherwise = Result::invalid_value) {
  if (!condition) throw Refusal{otherwise};
}

[[noreturn]] void violation(const std::string& what);

struct Context {
  ContextHandle handle{};
  int device = 0;  // as the machine numbers them, whatever CUDA_VISIBLE_DEVICES says
  bool primary = false;
  unsigned flags = 0;
  std::size_t references = 0;     // at 0 it is destroyed, though a primary one may return
  Result ruin = Result::success;  // the error of failed work, which every later call gets
};

// One thing in a stream.
struct Work {
  // Does a little, and returns whether that was all. Empty for work that only orders.
  std::function<bool()> step{};
  std::function<void()> on_host{};
  std::vector<std::shared_ptr<Work>> after{};
  std::chrono::steady_clock::time_point due{};
  bool started = false;
  bool done = false;
};

struct Stream {
  Context* context = nullptr;
  bool blocking = true;  // it takes turns with the context's legacy stream
  bool legacy = false;
  CaptureStatus capture = CaptureStatus::none;
  std::deque<std::shared_ptr<Work>> queue{};
};

struct Event {
  Context* context = nullptr;
  std::shared_ptr<Work> recorded{};
  std::shared_ptr<Stream> captured_in{};
};

struct Module;

struct Function {
  std::weak_ptr<Module> module;
  std::size_t index = 0;
};

struct BlockReference {
  std::shared_ptr<Block> block;
  std::size_t count = 1;  // at 0 only mappings keep the block
};

struct State {
  std::mutex mutex;
  std::condition_variable_any work_done;

  enum class Phase : std::uint8_t { fresh, ready, forked, ended } phase = Phase::fresh;
  std::vector<int> visible;  // the machine's number for each ordinal
  // Handles and buffer ids are never reused. Both start alike in every process, as real ones do.
  std::uintptr_t last_handle = 0x100;
  std::uint64_t last_buffer_id = 0;

  std::map<ContextHandle, Context> contexts;
  AddressSpace space;
  std::map<BlockHandle, BlockReference> blocks;
  std::map<StreamHandle, std::shared_ptr<Stream>> streams;
  std::map<EventHandle, Event> events;
  std::map<ModuleHandle, std::pair<Context*, std::shared_ptr<Module>>> modules;
  std::map<FunctionHandle, Function> functions;

  std::size_t device_limit = std::size_t{8} << 30U;
  std::size_t pinned_limit = SIZE_MAX;
  std::chrono::steady_clock::time_point paused_until{};
  std::optional<std::uint64_t> work_until_failure;
  std::uint64_t failures = 0;

  template <typename Handle>
  Handle new_handle() {
    return Handle{last_handle += 8};
  }
};

State& state();

// These refuse a context that is missing, destroyed or ruined.
Context& usable(Context& context);
Context& current();
Context& context_of(ContextHandle handle);

int device_of(int ordinal);
// -1 for a device that this process cannot see.
int ordinal_of(int device);
bool reaches(int device, int other);

}  // namespace polyrail::test::cuda::model
