// A flush takes its place among an endpoint's transfers, and ends once it has become the first.
#pragma once

#include <ucp/api/ucp.h>

#include "request.h"

namespace polyrail::ucp {

// Keeps later puts, gets and atomics behind those that have been called.
void fence_transfers(ucp_worker& worker) noexcept;

// Ends a flush or a graceful close with the failure that it has noted.
void on_flushed(Task& task, const Completion& completion) noexcept;

// Takes a transfer or an eager send off its endpoint's list, and tells the flushes that wait for
// it.
void note_end_of_transfer(Request& transfer, ucs_status_t status) noexcept;

}  // namespace polyrail::ucp
