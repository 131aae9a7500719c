// As much of the interface of the KNEM driver as we use. No distribution that we build on packages
// its header.
#pragma once

#include <sys/ioctl.h>

#include <cstdint>

namespace polyrail::rail::shm::knem_abi {

inline constexpr const char* device = "/dev/knem";
inline constexpr std::uint32_t version = 0xd;

// Flags, which the module's parameters can force on every call.
inline constexpr std::uint32_t async_dma = 0x2;
inline constexpr std::uint32_t dma_thread = 0x4;
inline constexpr std::uint32_t memcpy_thread = 0x8;
inline constexpr std::uint32_t single_use = 0x20;

inline constexpr std::uint32_t status_success = 1;

struct Info {
  std::uint32_t abi = 0;
  std::uint32_t features = 0;
  std::uint32_t ignored_flags = 0;
  std::uint32_t forced_flags = 0;
};

struct Segment {
  std::uint64_t base;
  std::uint64_t length;
};

struct CreateRegion {
  std::uint64_t segments = 0;  // the address of an array
  std::uint32_t segment_count = 0;
  std::uint32_t flags = 0;
  std::uint32_t protection = 0;  // PROT_READ and PROT_WRITE
  std::uint32_t padding = 0;
  std::uint64_t cookie = 0;  // out
};

struct InlineCopy {
  std::uint64_t segments = 0;  // the address of an array
  std::uint32_t segment_count = 0;
  std::uint32_t write = 0;
  std::uint64_t cookie = 0;
  std::uint64_t offset = 0;
  std::uint32_t flags = 0;
  std::uint32_t status = 0;  // out
  std::uint32_t async_status_index = 0;
  std::uint32_t padding = 0;
};

// The directions look reversed, but the driver matches the whole number.
inline constexpr unsigned long get_info = _IOW('K', 0x10, Info);
inline constexpr unsigned long create_region = _IOWR('K', 0x21, CreateRegion);
inline constexpr unsigned long destroy_region = _IOR('K', 0x22, std::uint64_t);
inline constexpr unsigned long inline_copy = _IOR('K', 0x33, InlineCopy);

}  // namespace polyrail::rail::shm::knem_abi
