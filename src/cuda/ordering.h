// What the libfabric provider needs of ordering.cpp, since the public API has no call for it.
#pragma once

namespace polyrail::cuda {

// Sets CU_CTX_SYNC_MEMOPS on the thread's current context, if it has one. Setting it can deadlock
// against another thread that is launching a kernel, so this is for a time before any transfer. A
// failure is left for the first transfer that needs the flag.
void make_current_context_synchronous() noexcept;

// Waits for the application's synchronous copies if the buffer is managed memory. Call it before
// the CPU reads host memory. Throws Error.
void await_copies_if_managed(const void* buffer);

}  // namespace polyrail::cuda
