// Warns of a program that ends without polyrail having carried a byte for it.
#pragma once

namespace polyrail::ucp {

// Adds to the endpoints that are open or have carried bytes. The provider does so through usage.h.
void count_endpoints(int change) noexcept;

}  // namespace polyrail::ucp
