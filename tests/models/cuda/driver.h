// The driver as a test calls it: whichever libcuda.so.1 the dynamic loader finds, real or model.
#pragma once

#include <iosfwd>

#include "models/cuda/controls.h"
#include "models/cuda/functions.h"

namespace polyrail::test::cuda {

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUDA_POINTER(symbol, name, parameters, arguments) Result(*name) parameters = nullptr;
  CUDA_FUNCTIONS(CUDA_POINTER)
#undef CUDA_POINTER

  Controls* controls = nullptr;  // null on a real driver
};

// Loads the library, and does not call cuInit. Throws Skip if there is none.
const Driver& driver();
// Throws Skip on a real driver.
Controls& controls();
// Whether anybody in this process has loaded it.
bool is_driver_loaded();

// Throws unless the call succeeded.
void must(Result result, const char* file = __builtin_FILE(), int line = __builtin_LINE());

void PrintTo(Result result, std::ostream* out);
void PrintTo(const Held& held, std::ostream* out);

inline Pointer pointer_to(const void* bytes) { return reinterpret_cast<Pointer>(bytes); }

}  // namespace polyrail::test::cuda
