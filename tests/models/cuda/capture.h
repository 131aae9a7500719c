// Stream capture, as far as a call can invalidate it. No graph is kept. Each check below
// invalidates the captures that it finds in the way, and then refuses the call.
#pragma once

#include <string_view>

#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {

// Refuses what CUDA calls potentially unsafe, unless the thread's capture mode is relaxed.
void check_against_captures(std::string_view symbol);

// These are for calls that wait for the work of what they are given, or ask about it.
void require_no_capture(Stream& stream);
void require_no_capture(const Event& event);
void require_no_capture(const Context& context);

// Returns whether new work in the stream goes into a graph, and so does not run.
bool is_captured(const Stream& stream);

}  // namespace polyrail::test::cuda::model
