// Datagrams over a UD queue pair, on InfiniBand, RoCE or EFA.
#pragma once

#include "base/log.h"
#include "datagram/carrier.h"
#include "memory/registration_cache.h"
#include "rail/rdma/port.h"

namespace polyrail::datagram {

// `cache` is that of the port's device. Throws Error.
std::unique_ptr<Carrier> make_ud_carrier(rail::rdma::Port& port, memory::RegistrationCache& cache,
                                         const Log& log, std::size_t backlog);

}  // namespace polyrail::datagram
