// Waits for a CUDA stream, through the driver that the tensor's framework has loaded.
#pragma once

#include <polyrail/operation.h>

namespace polyrail::python {

// Returns once the work that the stream has now is done. Throws Error.
void finish_stream(int gpu, CudaStream stream);

}  // namespace polyrail::python
