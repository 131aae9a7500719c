// What an EFA device means by a failed completion.
#pragma once

#include <string_view>

#include "rail/rail.h"
#include "rail/rdma/library.h"

namespace polyrail::rail::efa {

inline constexpr std::string_view security_group_advice =
    "both instances need a security group that allows all traffic to and from itself, in one "
    "availability zone";

struct Verdict {
  Loss loss = Loss::broken;
  std::string_view why;
  bool not_ready = false;  // the peer had no buffer, and the packet can be sent again
  bool no_queue = false;   // the queue pair that it was for is gone
};

Verdict judge(const ibv_wc& completion) noexcept;
// Whether the fault is our own queue pair's, which may have ended it.
inline bool is_local(const ibv_wc& completion) noexcept { return completion.vendor_err <= 6; }

}  // namespace polyrail::rail::efa
