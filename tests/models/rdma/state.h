// All that the model knows, behind one mutex, which every entry point holds.
//
// A call that the real library would refuse throws its error. What a real device leaves undefined
// is recorded by violation().
#pragma once

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <type_traits>

#include "models/rdma/objects.h"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace polyrail::test::rdma::model {

struct Refusal {
  int error;
};

inline void require(bool condition, int otherwise = EINVAL) {
  if (!condition) throw Refusal{otherwise};
}

void violation(const std::string& what);

// A violation that also ends the call.
inline void insist(bool condition, const char* otherwise, int error = EINVAL) {
  if (condition) return;
  violation(otherwise);
  throw Refusal{error};
}

template <typename Object>
struct Table : std::map<const void*, std::unique_ptr<Object>> {
  Object& of(const void* handle) {
    const auto found = this->find(handle);
    insist(found != this->end(), "a handle was used that is null, destroyed or of another kind");
    return *found->second;
  }

  // The handle is the address of the object, whose first base the user sees.
  Object& make(Context& owner) {
    auto made = std::make_unique<Object>();
    Object& object = *made;
    object.owner = &owner;
    ++owner.children;
    this->emplace(&object, std::move(made));
    return object;
  }

  void destroy(Object& object) {
    --object.owner->children;
    this->erase(&object);
  }
};

struct Call {
  std::uint64_t count = 0;
  int error = 0;
  std::uint64_t passes_left = 0;
  std::uint64_t failures_left = 0;
};

struct State {
  std::mutex mutex;
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<std::unique_ptr<Device>> retired;  // by a reset; a leaked context still needs its own
  std::vector<std::string> subnets;
  std::string host;

  Table<Context> contexts;
  Table<Domain> domains;
  Table<Region> regions;
  Table<DeviceMemory> device_memories;
  Table<Channel> channels;
  Table<CompletionQueue> queues;
  Table<SharedReceives> shared_receives;
  Table<QueuePair> pairs;
  Table<AddressHandle> handles;
  std::uint32_t last_key = 0x1000;

  std::size_t locked_limit = SIZE_MAX;
  double time_scale = 1;
  std::uint64_t random = 1;
  std::map<std::string, Call> calls;
  std::atomic<std::chrono::milliseconds> joining_time{};
  std::uint64_t failures = 0;
  std::vector<std::string> violations;
  bool violations_are_fatal = false;

  // See wire.h.
  List<QueuePair*> active;
  List<Request> strays;
  std::uint64_t turn = 0;
  Clock::time_point now{};
  Clock::time_point next_timer{};
  bool busy = false;
  bool thread_runs = false;
  bool thread_idles = false;
  std::condition_variable work;
};

State& state();
// Seeded, from 0 to `bound` - 1.
std::uint32_t draw(std::uint32_t bound);
// The context, unless its device has failed.
Context& working(Context& context);
// Waits as for the provider's lock whose holder this is, with the model's mutex released.
void wait_for_lock(const std::thread::id& holder, const char* if_own);
// Counts a call, and fails it on demand.
void admit(Call& call);

// Runs an entry point. A refusal sets errno, and gives a null pointer or the error.
template <typename Body>
auto enter(const char* function, const Body& body) -> decltype(body()) {
  using Result = decltype(body());
  const std::lock_guard lock(state().mutex);
  static Call& call = state().calls[function];
  try {
    admit(call);
    return body();
  } catch (const Refusal& refusal) {
    errno = refusal.error;
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else if constexpr (!std::is_void_v<Result>) {
      return refusal.error;
    }
  }
}

inline bool only(std::uint64_t flags, std::uint64_t allowed) { return (flags & ~allowed) == 0; }

// devices.cpp
Device& add_device(DeviceSpec spec);
void take_new_place(PortState& port);
PortState& port_of(Device& device, unsigned number);

// addresses.cpp
inline constexpr int gid_table_length = 255;
// Nothing for a gap.
std::optional<GidBytes> gid_of(const PortState& port, std::size_t index);
Route make_route(Device& device, const ibv_ah_attr& wanted);
// The port with the route's address, whether or not packets reach it.
PortState* end_of(const Route& route);
// Null unless packets pass now.
PortState* reach(const Route& route);

// events.cpp
void raise_event(Context& context, ibv_event_type type, void* object);
void raise_port_event(const PortState& port, ibv_event_type type);

// completions.cpp
void complete(CompletionQueue& queue, const Completion& completion, bool solicited = false);
// Takes the pair out of the completions that wait in its queues.
void disown_completions(QueuePair& pair);
CompletionQueue& make_queue(ibv_context* context, const ibv_cq_init_attr_ex& wanted);

// queue_pairs.cpp
QueuePair& make_pair(ibv_qp_init_attr_ex& wanted);

// posting.cpp
void offer_builders(QueuePair& pair, std::uint64_t operations);

// Each file fills in its own part of a new context's tables.
void offer_device_memory(Context& context);
void offer_completions(Context& context);
void offer_queue_pairs(Context& context);
void offer_receives(Context& context);
void offer_posting(Context& context);

}  // namespace polyrail::test::rdma::model
