// Open MPI's libfabric component, which carries its windows, sleeps for a second when it is closed,
// for the sake of another provider's threads. Our sleep() returns at once from that one call.
#pragma once

namespace polyrail::ucp {

// Notes where that call is, if the component is loaded. sleep() cannot look, since it has to be
// safe in a signal handler.
void find_needless_sleep() noexcept;

}  // namespace polyrail::ucp
