// The KNEM driver, for all the processes of a test, by defining the C library's functions in the
// test program. Like the driver, it keeps a region's old pages after they are unmapped, cuts a copy
// short at the region's end and reports success, and reuses cookies at once. A call that no driver
// would know aborts the process.
//
// It sees memory go only through munmap, mmap and madvise, not through free() or mremap. After a
// fork it acts as if the parent had stored to every page, and so moved to a copy.
#pragma once

#include <cstdint>
#include <functional>

namespace polyrail::test {

struct KnemModule {
  int open_error = 0;  // ENOENT for a host without it
  std::uint32_t abi = 0xd;
  std::uint32_t forced_flags = 0;
};

// A fresh driver, for this process and those that it forks from now on. Before the first call
// there is no device.
void load_knem(const KnemModule& module = {});

// Over all processes.
struct KnemCounts {
  std::uint64_t regions = 0;  // that exist now
  std::uint64_t created = 0;
  std::uint64_t bytes_copied = 0;
  std::uint64_t cut_short = 0;  // copies
};
KnemCounts knem_counts();

// From now on, and in all processes, creating a region fails with `error`. 0 ends that.
void refuse_knem_regions(int error);
// The same for copies, which are accepted and then end with the status FAILED.
void fail_knem_copies(bool fail);
// Runs `action` in this process's next copy, before the cookie is looked up.
void before_next_knem_copy(std::function<void()> action);

// Makes an ioctl on any other descriptor of this process fail, as on a kernel without it.
void forget_ioctl(unsigned long request);

}  // namespace polyrail::test
