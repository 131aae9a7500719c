#include "late_cancel.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <string_view>
#include <thread>

namespace polyrail::ucp {
namespace {

// One reference is the caller's, and one is for the completion. MPICH adds a third when it cancels
// for its own reasons, and then looks at the outcome.
constexpr int references_of_a_pending_receive = 2;

bool is_in_mpich_5_0(void (*function)()) noexcept {
  Dl_info file{};
  if (dladdr(reinterpret_cast<void*>(function), &file) == 0) return false;
  // A program that calls both MPI and UCX would find the name below too.
  if (std::string_view{file.dli_fname}.find("/libmpi") == std::string_view::npos) return false;
  void* const library = dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const auto describe =
      reinterpret_cast<int (*)(char*, int*)>(dlsym(library, "PMPI_Get_library_version"));
  std::array<char, 8192> text{};  // MPI_MAX_LIBRARY_VERSION_STRING
  int length = 0;
  if (describe != nullptr) describe(text.data(), &length);
  dlclose(library);
  return std::string_view{text.data()}.starts_with("MPICH Version:      5.0");
}

}  // namespace

LateCancel::LateCancel(const Request& request) noexcept : worker_(request.worker) {
  if (request.kind != Kind::receive || request.outcome() != UCS_INPROGRESS) return;
  if (request.callback == nullptr || request.user_data == nullptr) return;
  thread_local void (*last_callback)() = nullptr;
  thread_local bool is_mpich = false;
  if (request.callback != last_callback) is_mpich = is_in_mpich_5_0(request.callback);
  last_callback = request.callback;
  if (!is_mpich) return;
  // Each of MPICH's objects starts with its handle and this count.
  int* const references = static_cast<int*>(request.user_data) + 1;
  if (std::atomic_ref{*references} == references_of_a_pending_receive) references_ = references;
}

// MPICH holds the lock under which the count changes.
LateCancel::~LateCancel() {
  if (references_ == nullptr) return;
  const std::atomic_ref references{*references_};
  if (references != references_of_a_pending_receive) return;
  // The completion of one of a pair drops the caller's reference too, and the cancel does so again.
  const int held = ++references;
  while (references == held) {
    if (ucp_worker_progress(worker_) == 0) std::this_thread::yield();
  }
  const bool was_paired = references == held - 2;
  if (!was_paired) --references;
}

}  // namespace polyrail::ucp
