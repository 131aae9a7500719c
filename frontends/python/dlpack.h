// The layouts of DLPack 1.3 that nanobind keeps to itself or lacks. Its own import of arrays calls
// __dlpack__(), which in PyTorch takes several times our whole budget for a call.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace polyrail::python::dlpack {

using Tensor = nanobind::dlpack::dltensor;
using Code = nanobind::dlpack::dtype_code;

inline constexpr std::int32_t cpu = 1;
inline constexpr std::int32_t cuda = 2;
inline constexpr std::int32_t cuda_host = 3;
inline constexpr std::int32_t cuda_managed = 13;

inline constexpr int legacy_stream = 1;

inline constexpr std::uint64_t read_only = 1;
inline constexpr std::uint64_t copied = 2;
inline constexpr std::uint64_t padded = 4;  // a value of under 8 bits takes a byte

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

// A capsule named "dltensor" holds this.
struct Unversioned {
  Tensor tensor;
  void* manager;
  void (*deleter)(Unversioned*);
};

// A capsule named "dltensor_versioned" holds this.
struct Versioned {
  Version version;
  void* manager;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

// A type's __dlpack_c_exchange_api__. Each function gives 0, or sets a Python exception.
struct Exchange {
  Version version;
  const Exchange* previous;
  void* allocate;
  int (*export_tensor)(void* object, Versioned** out);
  void* import_tensor;
  void* describe_tensor;
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** out);
};

}  // namespace polyrail::python::dlpack
