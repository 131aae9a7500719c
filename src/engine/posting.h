// The application's one-sided operations, from their posting until they start, in order.
#pragma once

#include <memory>

#include "engine/engine.h"

namespace polyrail::engine {

// Unfinished ones to one peer. Past this, posting gives `busy`.
inline constexpr std::size_t max_jobs = std::size_t{1} << 16U;

// Makes the job's own side a plain buffer, whose first byte layouts know as `start`.
inline void use_buffer(Job& job, ConstBytes buffer, std::uint64_t start = 0) noexcept {
  job.buffer = {
      .start = start, .length = buffer.size(), .address = memory::address_of(buffer.data())};
  job.space = {&job.buffer, buffer.empty() ? 0U : 1U};
}

// Each may leave work for Engine::settle().

// The job has its verb, both layouts and its own side's memory.
Request post_job(Engine& engine, Remote remote, std::unique_ptr<Job> job,
                 const TransferOptions& options, const device::Use& use = {});
Request post_note(Engine& engine, Peer to, std::uint64_t value, const TransferOptions& options,
                  const device::Use& use = {});
Request post_flush(Engine& engine, Peer peer, void* context);

inline bool has_job_to_start(const Channel& channel) noexcept {
  const Op* const oldest = channel.one_sided.underway.first();
  return !channel.one_sided.pending.empty() ||
         (oldest != nullptr && oldest->state == State::trailing);
}

// False if no operation could start, and none that trails others could end.
bool start_jobs(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
