// Payload in GPU memory that is not lent passes through host blocks, which are all that a link
// sees. Blocks are fetched ahead of the links, and copied in behind them.
#pragma once

#include "engine/bulk/gpu_waiting.h"

namespace polyrail::engine {

// Throws Error if any of the op's memory has been freed. Only the first call for an op looks.
void verify_memory(device::Copier& copier, const Op& op);
// Throws Error if the part of a region that a layout lies in has been freed.
void verify_region(device::Copier& copier, const memory::LocalRegion& region,
                   const memory::Layout& layout);

// These two copy a payload that fits in a frame, whose parts are in engine.scratch. Both wait for
// the copy, and throw Error.
void copy_in(Engine& engine, const device::Placement& placement, const std::byte* from);
void copy_out(Engine& engine, const device::Placement& placement, std::byte* to);
// These two start such a copy of the op's first bytes, merged with others, as the op's `copies`.
// They throw Error.
void start_copy_in(Engine& engine, const Op& op, ConstBytes payload);
void start_copy_out(Engine& engine, const Op& op);

// The next two are for sending, and also take an op on host memory.

// Says how many of these bytes can leave now as one chunk. With 0, the channel has to try again.
std::size_t ready_to_leave(Engine& engine, Channel& channel, const Op& op, std::uint64_t offset,
                           std::size_t length) noexcept;
// Puts bytes that are ready in engine.scratch, and returns their owner for the link.
std::uint64_t slice_for_link(Engine& engine, const Channel& channel, const Op& op,
                             std::uint64_t offset, std::size_t length);

// These are the two steps of a chunk's arrival. The second returns whether the op goes on.
device::Block land_in_block(Engine& engine, const Op& op, std::size_t length,
                            rail::Landing& landing);
bool copy_from_block(Engine& engine, device::Block block, const Op& op, std::uint64_t offset,
                     std::size_t length) noexcept;

// Takes the op's blocks back and waits for its copies. No link may have a chunk of the op.
void end_staging(Channel& channel, const Op& op) noexcept;

}  // namespace polyrail::engine
