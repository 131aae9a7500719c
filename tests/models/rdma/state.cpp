#include "models/rdma/state.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace polyrail::test::rdma::model {
namespace {

State* the_state = nullptr;

// Each process has a subnet of its own, since the model of one cannot reach that of another.
void add_devices_of(const char* list) {
  the_state->violations_are_fatal = true;
  the_state->subnets.resize(getpid() % 200);
  const std::map<std::string, Fabric> fabrics{
      {"infiniband", Fabric::infiniband}, {"roce", Fabric::roce}, {"efa", Fabric::efa}};
  std::istringstream words(list);
  for (std::string word; std::getline(words, word, ',');) {
    if (!fabrics.contains(word)) violation("RDMA_MODEL has the unknown fabric '" + word + "'");
    add_device({.fabric = fabrics.at(word)});
  }
}

[[gnu::constructor]] void start_model() {
  the_state = new State;
  pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); },
                 [] {
                   // The device's thread is gone, though the old variable still counts it in.
                   state().thread_runs = state().thread_idles = false;
                   new (&state().work) std::condition_variable;
                   state().mutex.unlock();
                 });
  if (const char* const list = std::getenv("RDMA_MODEL")) add_devices_of(list);
}

void*& free_blocks_for(std::size_t& bytes) {
  static std::array<void*, 64> lists{};
  bytes = std::bit_ceil(std::max<std::size_t>(bytes, 16));
  return lists[std::countr_zero(bytes)];
}

}  // namespace

// Never destroyed: a program may call the library from any destructor of its own.
State& state() { return *the_state; }

void violation(const std::string& what) {
  std::vector<std::string>& all = state().violations;
  if (std::ranges::find(all, what) != all.end()) return;
  std::fprintf(stderr, "RDMA model: %s\n", what.c_str());
  if (state().violations_are_fatal) std::abort();
  all.push_back(what);
}

std::uint32_t draw(std::uint32_t bound) {
  state().random = state().random * 6364136223846793005U + 1442695040888963407U;
  return static_cast<std::uint32_t>(((state().random >> 32U) * bound) >> 32U);
}

Context& working(Context& context) {
  require(!context.device->failed, EIO);
  return context;
}

void wait_for_lock(const std::thread::id& holder, const char* if_own) {
  insist(holder != std::this_thread::get_id(), if_own, EDEADLK);
  while (holder != std::thread::id{}) {
    state().mutex.unlock();
    std::this_thread::yield();
    state().mutex.lock();
  }
}

void admit(Call& call) {
  ++call.count;
  if (call.passes_left != 0) {
    --call.passes_left;
  } else if (call.failures_left != 0) {
    --call.failures_left;
    ++state().failures;
    throw Refusal{call.error};
  }
}

void* take_from_pool(std::size_t bytes) {
  void*& list = free_blocks_for(bytes);
  if (list == nullptr) {
    const std::size_t size = std::max<std::size_t>(bytes, 64 * 1024);
    void* const fresh =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED) throw std::bad_alloc();
    for (std::size_t at = 0; at < size; at += bytes) {
      give_to_pool(static_cast<std::byte*>(fresh) + at, bytes);
    }
  }
  return std::exchange(list, *static_cast<void**>(list));
}

void give_to_pool(void* block, std::size_t bytes) {
  *static_cast<void**>(block) = std::exchange(free_blocks_for(bytes), block);
}

}  // namespace polyrail::test::rdma::model
