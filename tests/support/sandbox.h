// Takes things away from this process for good, as a container or a batch system would.
#pragma once

#include <initializer_list>

namespace polyrail::test {

// Makes these system calls fail with `error`, in every thread and in later children.
void deny_system_calls(std::initializer_list<long> numbers, int error);

// Sets the limit on locked memory, and gives up this thread's right to pass it.
void limit_locked_memory(unsigned long bytes);

// Confines this thread, and the threads and children that it starts, to one core.
void keep_to_one_core();

}  // namespace polyrail::test
