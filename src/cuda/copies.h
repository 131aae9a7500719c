// One transfer's copies: a call for each of a few pieces, or one launch for many.
#pragma once

#include "cuda/gpus.h"

namespace polyrail::cuda {

class Copier;  // NOLINT(*-virtual-class-destructor): it is final

// Up to so many pieces take a copy call each.
inline constexpr std::size_t most_single_copies = 4;

struct Plan {
  device::Way way{};
  int device = 0;
  bool uniform = true;  // a kernel on that device reaches both sides
  bool spread = false;  // our side lies on several GPUs
  bool merged = false;  // of transfers that each need no kernel, so having none is no fall-back
};

std::unique_ptr<device::Copies> begin_copies(Copier& copier, Gpus& gpus, const Plan& plan);

}  // namespace polyrail::cuda
