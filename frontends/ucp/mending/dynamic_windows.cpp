// Replaces how Open MPI finds the key for an access to a dynamic window on libfabric.
//
// Each rank has a sorted table of its attached regions, under a lock. Open MPI's own search gives
// a pointer into that table, or into a copy that it reallocates, and reads the key later, when the
// entries may have moved. Between hosts, 4.1.4 also takes the lock twice, and 5.0 counts the
// entries before it has the lock. Ours copies the table under the lock, and moves no entry that is
// attached.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "open_mpi.h"

namespace polyrail::ucp::osc {

#pragma GCC visibility push(default)
extern "C" {
int ompi_osc_rdma_find_dynamic_region(void* module, const void* target, std::uint64_t base,
                                      std::size_t size, const void** found) noexcept;
int ompi_osc_rdma_attach(void* window, void* base, std::size_t size) noexcept;
int ompi_osc_rdma_free(void* window) noexcept;
int opal_getpagesize() noexcept;
}
#pragma GCC visibility pop

namespace {

// Open MPI installs no header for most of what follows. It is laid out alike in 4.1 and 5.0.
constexpr int out_of_range = 68;  // MPI_ERR_RMA_RANGE
constexpr int any_order = 255;
constexpr int addition = 1;

using Key = std::array<std::uint64_t, 3>;  // mca_btl_base_registration_handle_t

struct Attached {  // ompi_osc_rdma_region_t
  std::uint64_t base = 0;
  std::uint64_t size = 0;
  Key key{};
  auto operator<=>(const Attached&) const = default;
};

struct State {  // ompi_osc_rdma_state_t, which the table follows
  std::array<std::int64_t, 38> other;
  std::int64_t lock;  // This counts the readers, and a writer sets the sign.
  std::int64_t unit;
  std::uint64_t version;  // The upper half counts the changes, and the lower the entries.
};

struct Link {  // opal_list_item_t
  std::array<void*, 2> object;
  const Link* next;
  std::array<void*, 2> other;
};

struct Target : Link {  // ompi_osc_rdma_peer_t
  void* data_endpoint;
  void* state_endpoint;
  std::uintptr_t state;
  const Key* state_key;  // Null if the state is in memory that we share.
};

struct Transport : Link {  // mca_btl_base_selected_module_t
  const void* component;
  void* module;
};

struct Transports {  // opal_list_t
  std::array<void*, 2> object;
  Link end;
};

struct Class {  // opal_class_t
  std::array<void*, 7> other;
  std::size_t size;
};

using Done = void(void*, void*, void*, void*, void* flag, void*, int);

// Open MPI's libfabric component.
struct Ofi {
  int (*get)(void*, void*, void*, std::uint64_t, const Key*, const Key*, std::size_t, int, int,
             Done*, void*, void*) = nullptr;
  int (*update)(void*, void*, std::uint64_t, const Key*, int, std::int64_t, int, int, Done*, void*,
                void*) = nullptr;
  void (*progress)() = nullptr;
  void* module = nullptr;
};

// Gives the component's modules, or none if the layouts above may not hold.
std::vector<Ofi> ofi_modules() {
  if (!has_known_ofi()) return {};
  const auto* const component = mpi_symbol<char>("mca_btl_ofi_component");
  const auto* const link = mpi_symbol<Class>("opal_list_item_t_class");
  const auto* const all = mpi_symbol<Transports>("mca_btl_base_modules_initialized");
  if (link == nullptr || link->size != sizeof(Link) || all == nullptr) return {};

  Ofi ofi;
  ofi.get = mpi_symbol("mca_btl_ofi_get", ofi.get);
  ofi.update = mpi_symbol("mca_btl_ofi_aop", ofi.update);
  ofi.progress = mpi_symbol("opal_progress", ofi.progress);
  if (ofi.get == nullptr || ofi.update == nullptr || ofi.progress == nullptr) return {};
  std::vector<Ofi> modules;
  for (const Link* item = all->end.next; item != &all->end; item = item->next) {
    const auto& transport = static_cast<const Transport&>(*item);
    ofi.module = transport.module;
    if (transport.component == component) modules.push_back(ofi);
  }
  return modules;
}

// The places of the pointers between Open MPI's larger objects differ between its releases.
bool points_to(void* object, const void* other) {
  const std::span words{static_cast<void**>(object), malloc_usable_size(object) / sizeof(void*)};
  return std::ranges::find(words, other) != words.end();
}

// A target's state, in shared memory or on another host.
class StateOf {
 public:
  StateOf(const Ofi& ofi, const Target& target) : ofi_(ofi), target_(target) {}

  void read(std::size_t offset, void* into, std::size_t size) const {
    if (size == 0) return;
    if (target_.state_key == nullptr) return void(std::memcpy(into, &shared<char>(offset), size));
    static constexpr Key unregistered{};
    complete([&](Done* done, void* flag) {
      return ofi_.get(ofi_.module, target_.state_endpoint, into, target_.state + offset,
                      &unregistered, target_.state_key, size, 0, any_order, done, flag, nullptr);
    });
  }

  // This and the additions are sequentially consistent, since they take and release a lock.
  [[nodiscard]] std::int64_t word(std::size_t offset) const {
    if (target_.state_key == nullptr) return std::atomic_ref{shared<std::int64_t>(offset)};
    std::int64_t value = 0;
    read(offset, &value, sizeof value);
    return value;
  }

  // A writer that has the lock finishes, and no other gets it while we are counted.
  void lock() const {
    add_readers(1);
    while (word(offsetof(State, lock)) < 0) ofi_.progress();
  }
  void unlock() const { add_readers(-1); }

 private:
  template <typename Value>
  [[nodiscard]] Value& shared(std::size_t offset) const {
    return *reinterpret_cast<Value*>(target_.state + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  void add_readers(std::int64_t count) const {
    constexpr std::size_t at = offsetof(State, lock);
    if (target_.state_key == nullptr)
      return void(std::atomic_ref{shared<std::int64_t>(at)} += count);
    complete([&](Done* done, void* flag) {
      return ofi_.update(ofi_.module, target_.state_endpoint, target_.state + at, target_.state_key,
                         addition, count, 0, any_order, done, flag, nullptr);
    });
  }

  // The component aborts the job on any failure. Another thread may see the completion.
  void complete(const auto& post) const {
    std::atomic<bool> is_done = false;
    Done* const done = [](void*, void*, void*, void*, void* flag, void*, int) {
      *static_cast<std::atomic<bool>*>(flag) = true;
    };
    while (post(done, &is_done) == out_of_resource) ofi_.progress();
    while (!is_done) ofi_.progress();
  }

  const Ofi& ofi_;
  const Target& target_;
};

// Our copy of a target's table.
class Table {
 public:
  void refresh(const StateOf& state) {
    if (state.word(offsetof(State, version)) == version_) return;
    const std::scoped_lock guard(state);
    const std::int64_t version = state.word(offsetof(State, version));
    std::vector<Attached> now(static_cast<std::uint32_t>(version));
    state.read(sizeof(State), now.data(), std::span{now}.size_bytes());
    // Accesses that are under way point at the entries that stay.
    std::ranges::sort(now);
    std::erase_if(entries_, [&](const auto& old) { return !std::ranges::binary_search(now, old); });
    entries_.insert(now.begin(), now.end());
    version_ = version;
  }

  // Gives the entry that lasts as long as these bytes are attached, or null. An attachment that
  // crosses pages has an exact entry, and the others share that of their page.
  [[nodiscard]] const Attached* find(std::uint64_t base, std::uint64_t size) const {
    const auto page = static_cast<std::uint64_t>(getpagesize());
    const Attached* found = nullptr;
    auto entry = entries_.lower_bound({.base = base + 1});
    for (int step = 0; step < 2 && entry != entries_.begin(); ++step) {
      --entry;
      if (base + size > entry->base + entry->size) continue;
      if (entry->base % page != 0 || entry->size != page) return &*entry;
      found = &*entry;
    }
    if (found != nullptr) return found;
    // The access spans neighbouring attachments. Open MPI registers whole pages.
    const auto wider = std::ranges::find_if(entries_, [&](const Attached& one) {
      return base / page >= one.base / page &&
             (base + size - 1) / page <= (one.base + one.size - 1) / page;
    });
    return wider == entries_.end() ? nullptr : &*wider;
  }

 private:
  std::int64_t version_ = 0;
  std::set<Attached> entries_;
};

struct Window {
  std::optional<Ofi> ofi;  // Empty if the window is on another component.
  decltype(&ompi_osc_rdma_find_dynamic_region) their_find = nullptr;
  std::mutex mutex;
  std::map<const void*, Table> by_target;
};

// What we have found of Open MPI. It may be unloaded once it has no window.
struct Theirs {
  decltype(&ompi_osc_rdma_find_dynamic_region) find =
      mpi_symbol("ompi_osc_rdma_find_dynamic_region", ompi_osc_rdma_find_dynamic_region);
  decltype(&ompi_osc_rdma_attach) attach = mpi_symbol("ompi_osc_rdma_attach", ompi_osc_rdma_attach);
  std::vector<Ofi> modules = ofi_modules();
};

class Windows {
 public:
  // A program may free its windows from a handler at exit, so this is never destroyed.
  static Windows& all() {
    static auto* const windows = new Windows;
    return *windows;
  }

  Theirs theirs() {
    const std::scoped_lock guard(mutex_);
    return look_up();
  }

  Window& of(void* module) {
    const std::scoped_lock guard(mutex_);
    if (const auto known = by_module_.find(module); known != by_module_.end()) return known->second;
    const std::vector<Ofi>& candidates = look_up().modules;
    Window& window = by_module_[module];
    window.their_find = look_up().find;
    for (const Ofi& ofi : candidates) {
      if (points_to(module, ofi.module)) window.ofi = ofi;
    }
    return window;
  }

  void forget(void* window) {
    const std::scoped_lock guard(mutex_);
    std::erase_if(by_module_, [window](const auto& one) {
      return points_to(window, one.first) && points_to(one.first, window);
    });
    if (by_module_.empty()) theirs_.reset();
  }

 private:
  const Theirs& look_up() { return theirs_ ? *theirs_ : theirs_.emplace(); }

  std::mutex mutex_;
  std::optional<Theirs> theirs_;
  std::map<void*, Window> by_module_;
};

thread_local bool attaches_exactly = false;

}  // namespace

int ompi_osc_rdma_find_dynamic_region(void* module, const void* target, std::uint64_t base,
                                      std::size_t size, const void** found) noexcept try {
  Window& window = Windows::all().of(module);
  if (!window.ofi) return window.their_find(module, target, base, size, found);
  const std::scoped_lock guard(window.mutex);
  Table& table = window.by_target[target];
  table.refresh({*window.ofi, *static_cast<const Target*>(target)});
  *found = table.find(base, size);
  return *found == nullptr ? out_of_range : 0;
} catch (const std::exception&) {
  return out_of_resource;
}

// Open MPI rounds each entry out to pages. Entries then overlap, so an access could take the key of
// a neighbour that is about to be detached. It asks for the size of a page before anything else.
int ompi_osc_rdma_attach(void* window, void* base, std::size_t size) noexcept try {
  const Theirs theirs = Windows::all().theirs();
  const auto page = static_cast<std::size_t>(getpagesize());
  const bool crosses_pages = reinterpret_cast<std::uintptr_t>(base) % page + size > page;
  attaches_exactly = crosses_pages && !theirs.modules.empty();
  const int result = theirs.attach(window, base, size);
  attaches_exactly = false;
  return result;
} catch (const std::exception&) {
  return out_of_resource;
}

int opal_getpagesize() noexcept {
  return std::exchange(attaches_exactly, false) ? 1 : getpagesize();
}

int ompi_osc_rdma_free(void* window) noexcept try {
  Windows::all().forget(window);
  return mpi_symbol("ompi_osc_rdma_free", ompi_osc_rdma_free)(window);
} catch (const std::exception&) {
  return out_of_resource;
}

}  // namespace polyrail::ucp::osc
