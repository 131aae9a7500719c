// Catches this process in the middle of a copy, whether that is a memcpy or a cross-memory attach.
#pragma once

#include <polyrail/operation.h>

#include <functional>

namespace polyrail::test {

// Runs `action` once, on whichever thread next touches `pages`, just before it does. A new trap
// replaces the last.
void trap_memcpy(Bytes pages, std::function<void()> action);
// The same for this process's next cross-memory attach of payload, in either direction.
void trap_attach(const std::function<void()>& action);
// For traps that may not have sprung.
void remove_traps();

}  // namespace polyrail::test
