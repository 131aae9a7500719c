// What POLYRAIL_REPORT prints.
#pragma once

#include <deque>

#include "rail/rail.h"

namespace polyrail::runtime {

// Prints one line for each rail that has carried anything.
void report_traffic(const std::deque<rail::Traffic>& rails) noexcept;

}  // namespace polyrail::runtime
