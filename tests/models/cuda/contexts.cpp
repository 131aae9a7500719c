// Initialisation, devices, and each thread's stack of contexts.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "models/cuda/capture.h"
#include "models/cuda/device.h"
#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {
namespace {

// Plain data, so that it is still there when a thread's or the program's destructors run.
struct ContextStack {
  std::array<Context*, 64> entries;
  std::size_t depth;
};
thread_local ContextStack stack;

// As in the driver, the list ends at the first entry that names no device.
std::vector<int> visible_devices() {
  const char* const variable = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(variable == nullptr ? "0,1,2" : variable);
  std::vector<int> devices;
  for (int device = 0; list >> device && device >= 0 && device < model_devices; list.ignore()) {
    devices.push_back(device);
  }
  return devices;
}

Context& add_context(int device, bool primary) {
  const auto handle = state().new_handle<ContextHandle>();
  return state().contexts[handle] = {.handle = handle, .device = device, .primary = primary};
}

Context& primary_of(int ordinal) {
  const int device = device_of(ordinal);
  for (auto& [handle, context] : state().contexts) {
    if (context.primary && context.device == device) return context;
  }
  return add_context(device, true);
}

Context& known(ContextHandle handle) {
  const auto found = state().contexts.find(handle);
  require(found != state().contexts.end(), Result::invalid_context);
  return found->second;
}

// Whatever was made in the context goes with it.
void tear_down(Context& context) {
  State& all = state();
  drain(context);
  forget_default_streams(context);
  std::erase_if(all.streams, [&](const auto& each) { return each.second->context == &context; });
  std::erase_if(all.events, [&](const auto& each) { return each.second.context == &context; });
  std::erase_if(all.modules, [&](const auto& each) { return each.second.first == &context; });
  for (const auto& [start, mapping] : std::map(all.space.mappings)) {
    if (mapping->context == &context) all.space.remove(*mapping);
  }
  context = {.handle = context.handle, .device = context.device, .primary = context.primary};
}

}  // namespace

Context& usable(Context& context) {
  require(context.references != 0, Result::context_is_destroyed);
  require(context.ruin == Result::success, context.ruin);
  return context;
}

Context& current() {
  require(stack.depth != 0, Result::invalid_context);
  return usable(*stack.entries.at(stack.depth - 1));
}

Context& context_of(ContextHandle handle) { return usable(known(handle)); }

int device_of(int ordinal) {
  require(static_cast<std::size_t>(ordinal) < state().visible.size(), Result::invalid_device);
  return state().visible[ordinal];
}

int ordinal_of(int device) {
  const auto found = std::ranges::find(state().visible, device);
  return found == state().visible.end() ? -1 : static_cast<int>(found - state().visible.begin());
}

bool reaches(int device, int other) {
  return device == other || (device != lone_device && other != lone_device);
}

Result init(unsigned flags) {
  require(flags == 0);
  require(state().phase != State::Phase::forked, Result::not_initialized);
  require(state().phase != State::Phase::ended, Result::deinitialized);
  if (state().phase == State::Phase::fresh) {
    state().visible = visible_devices();
    require(!state().visible.empty(), Result::no_device);
    state().phase = State::Phase::ready;
  }
  return Result::success;
}

Result error_name(Result result, const char** name) {
  *name = result == Result::success ? "CUDA_SUCCESS" : nullptr;
#define CUDA_NAME(ours, theirs, value) \
  if (result == Result::ours) *name = "CUDA_ERROR_" #theirs;
  CUDA_ERRORS(CUDA_NAME)
#undef CUDA_NAME
  return *name == nullptr ? Result::invalid_value : Result::success;
}

Result device_count(int* count) {
  *count = static_cast<int>(state().visible.size());
  return Result::success;
}

Result device_get(int* device, int ordinal) {
  device_of(ordinal);
  *device = ordinal;
  return Result::success;
}

Result device_name(char* name, int room, int device) {
  require(room > 0);
  std::snprintf(name, room, "Model GPU %d", device_of(device));
  return Result::success;
}

Result retain_primary(ContextHandle* context, int device) {
  Context& primary = primary_of(device);
  ++primary.references;
  *context = primary.handle;
  return Result::success;
}

Result release_primary(int device) {
  Context& primary = primary_of(device);
  require(primary.references != 0, Result::invalid_context);
  if (--primary.references == 0) tear_down(primary);
  return Result::success;
}

Result create_context(ContextHandle* context, unsigned /*flags*/, int device) {
  Context& made = add_context(device_of(device), false);
  made.references = 1;
  *context = made.handle;
  return push_context(made.handle);
}

Result destroy_context(ContextHandle context) {
  Context& doomed = known(context);
  require(!doomed.primary && doomed.references != 0, Result::invalid_context);
  tear_down(doomed);
  if (stack.depth != 0 && stack.entries.at(stack.depth - 1) == &doomed) --stack.depth;
  return Result::success;
}

Result push_context(ContextHandle context) {
  require(context != ContextHandle{});
  Context& pushed = known(context);
  if (!pushed.primary && pushed.references == 0) violation("a destroyed context was made current");
  if (stack.depth == stack.entries.size()) violation("contexts are pushed and never popped");
  stack.entries.at(stack.depth++) = &pushed;
  return Result::success;
}

Result pop_context(ContextHandle* context) {
  require(stack.depth != 0, Result::invalid_context);
  const Context* const popped = stack.entries.at(--stack.depth);
  if (context != nullptr) *context = popped->handle;
  return Result::success;
}

Result set_context(ContextHandle context) {
  if (context != ContextHandle{}) known(context);
  if (stack.depth != 0) --stack.depth;
  return context == ContextHandle{} ? Result::success : push_context(context);
}

Result get_context(ContextHandle* context) {
  *context = stack.depth == 0 ? ContextHandle{} : stack.entries.at(stack.depth - 1)->handle;
  return Result::success;
}

Result context_flags(unsigned* flags) {
  *flags = current().flags;
  return Result::success;
}

Result set_context_flags(unsigned flags) {
  Context& context = current();
  require(flags <= 0xff);
  if ((flags & ~context.flags & context_sync_memops) != 0) {
    require_no_capture(context);
    drain(context);
  }
  context.flags = flags;
  return Result::success;
}

Result synchronize_context() {
  Context& context = current();
  drain(context);
  return context.ruin;
}

}  // namespace polyrail::test::cuda::model
