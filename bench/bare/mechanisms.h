// The mechanisms under the rails, with no library around them: the yardsticks.
#pragma once

#include "timing.h"

namespace polyrail::bench {

Count memcpy_on_one_core(const Job& job);
// Each of these forks a second process, and pins both.
Count flag_ping_pong(const Job& job);
Count tcp_ping_pong(const Job& job);
Count tcp_stream(const Job& job);
Count attach_on_two_cores(const Job& job);
Count memcpy_on_two_cores(const Job& job);

}  // namespace polyrail::bench
