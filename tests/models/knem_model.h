// The KNEM driver, for all the processes of a test, by defining the C library's functions in the
// test program. Like the driver, it keeps a region's old pages after they are unmapped, cuts a copy
// short at the region's end and reports success, and reuses cookies at once. A call that no driver
// would know aborts the process.
//
// It sees memory change only through munmap, mmap, mprotect and madvise, not through free() or
// mremap. It assumes the worst of copy-on-write. After a fork the parent has stored to every page,
// and so moved to a copy, while the latest child shares the pinned pages until it asks for its own
// with MADV_POPULATE_WRITE. Private memory that was pinned while read-only is stored to as soon as
// it is writable.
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
  std::uint64_t regions = 0;       // that exist now
  std::uint64_t pinned_bytes = 0;  // of those regions, all resident
  // Written to shared mappings of files on disk. The driver dirties pages only when it unpins them,
  // so msync and fsync miss these.
  std::uint64_t unflushable_bytes = 0;
  std::uint64_t created = 0;
  std::uint64_t bytes_copied = 0;
  std::uint64_t cut_short = 0;  // copies
};
KnemCounts knem_counts();

// From now on, and in all processes, creating a region fails with `error`. 0 ends that.
void refuse_knem_regions(int error);
// The same for copies, which are accepted and then end with the status FAILED.
void fail_knem_copies(bool fail);
// The same for cookies, which the driver then does not know, as when their owner is exiting.
void forget_knem_cookies();
// Has the driver take this process for one of another real user. Only the user who made a region
// may copy with it.
void pose_as_another_real_user();
// Runs `action` in this process's next copy, before the cookie is looked up.
void before_next_knem_copy(std::function<void()> action);

// Makes an ioctl on any other descriptor of this process fail, as on a kernel without it.
void forget_ioctl(unsigned long request);

}  // namespace polyrail::test
