#include "rail/rdma/library.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <polyrail/status.h>

#include <atomic>

#include "base/units.h"
#include "os/fd.h"
#include "os/system.h"

namespace polyrail::rail::rdma {
namespace {

class SharedObject {
 public:
  SharedObject(const char* name, std::string& why_not)
      : name_(name), handle_(call_opening(dlopen, name, RTLD_NOW | RTLD_LOCAL)), why_not_(why_not) {
    if (handle_ == nullptr) why_not = fmt::format("rdma-core's {} is not installed", name);
  }

  template <typename Function>
  void find(Function& function, const char* symbol, bool needed) const {
    if (handle_ == nullptr) return;
    function = reinterpret_cast<Function>(dlsym(handle_, symbol));
    if (function == nullptr && needed)
      why_not_ = fmt::format("{} has no {}; upgrade rdma-core", name_, symbol);
  }

 private:
  const char* name_;
  void* handle_;
  std::string& why_not_;
};

void load_into(Library& calls) {
  const SharedObject verbs("libibverbs.so.1", calls.why_no_verbs);
  const SharedObject efa("libefa.so.1", calls.why_no_efa);
#define POLYRAIL_NEEDED(name, symbol) verbs.find(calls.name, #symbol, true);
#define POLYRAIL_NEWER(name, symbol) verbs.find(calls.name, #symbol, false);
#define POLYRAIL_EFA(name, symbol) efa.find(calls.name, #symbol, true);
  POLYRAIL_VERBS_CALLS(POLYRAIL_NEEDED)
  POLYRAIL_NEWER_VERBS_CALLS(POLYRAIL_NEWER)
  POLYRAIL_EFA_CALLS(POLYRAIL_EFA)
#undef POLYRAIL_NEEDED
#undef POLYRAIL_NEWER
#undef POLYRAIL_EFA
  if (!calls.why_no_verbs.empty()) calls.why_no_efa = calls.why_no_verbs;
}

}  // namespace

// Loading takes no lock, which a fork or the loader's own could find held. The winner of a race is
// never freed.
const Library& library() {
  static constinit std::atomic<const Library*> loaded{nullptr};
  const Library* known = loaded.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<Library>();
  load_into(*made);
  return loaded.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

std::string describe_failure(std::string_view what, int error) {
  std::string text = os::describe_error(what, error);
  if (const std::uint64_t limit = os::locked_memory_limit();
      error == ENOMEM && limit != UINT64_MAX) {
    text += fmt::format("; the limit on locked memory is {}, and `ulimit -l` raises it",
                        units::format_size(limit));
  }
  return text;
}

void throw_failure(std::string_view what, int error) {
  const bool no_way = error == ETIMEDOUT || error == ENETUNREACH || error == EHOSTUNREACH;
  throw Error(no_way ? Status::peer_unreachable : Status::out_of_resources,
              describe_failure(what, error));
}

}  // namespace polyrail::rail::rdma
