// MPICH 5.0 makes two requests of a receive from any source: one for its own shared memory and one
// for us. MPI_Cancel reports success for the first without asking about the second, so a message
// that ours has matched is lost. UCX matches only within MPI's calls, but our thread also does so
// between them. So we complete such a receive within the cancel, and MPICH then finds it done.
#pragma once

#include "request.h"

namespace polyrail::ucp {

// MPICH keeps the source's rank just below the top 16 bits of a tag.
constexpr bool ignores_source(std::uint64_t ignore) noexcept { return ((ignore >> 47U) & 1U) != 0; }

// Lives for the length of a cancel. It does nothing for any other caller.
class LateCancel {
 public:
  explicit LateCancel(const Request& request) noexcept;
  ~LateCancel();
  LateCancel(const LateCancel&) = delete;
  LateCancel& operator=(const LateCancel&) = delete;

 private:
  ucp_worker* worker_;
  int* references_ = nullptr;  // to MPICH's request
};

}  // namespace polyrail::ucp
