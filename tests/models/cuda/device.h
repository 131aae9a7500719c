// The devices at work: a thread that runs what streams hold, late and in the worst order allowed.
#pragma once

#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {

// The default streams are those of the current context.
std::shared_ptr<Stream> stream_of(StreamHandle handle);
void forget_default_streams(const Context& context);

std::shared_ptr<Work> enqueue(const std::shared_ptr<Stream>& stream, Work work);
// The last of what new work in this stream would have to wait for.
std::vector<std::shared_ptr<Work>> work_before(const Stream& stream);

// These two let go of the mutex while they wait.
void wait_for(const std::shared_ptr<Work>& work);
void drain(const Context& context);

void wake_device();
std::size_t unfinished_work();
bool in_host_function();

}  // namespace polyrail::test::cuda::model
