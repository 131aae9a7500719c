// How the two sides of a one-sided transfer share out its pieces, in one word of their segment.
#pragma once

#include <memory>

#include "rail/shm/shared.h"
#include "rail/window.h"

namespace polyrail::rail::shm {

// Null if all our slots are in use.
std::unique_ptr<CopyOwner> make_copy_owner(const std::shared_ptr<Shared>& shared,
                                           std::uint64_t pieces);
// Null if the ticket is impossible or spent, or we cannot reach the initiator's memory.
std::unique_ptr<CopyHelper> make_copy_helper(const std::shared_ptr<Shared>& shared,
                                             wire::Ticket ticket, std::uint64_t pieces,
                                             std::span<const wire::Place> places);

}  // namespace polyrail::rail::shm
