// A UCP context: one of the library's, and what the caller has asked of its workers and requests.
#pragma once

#include <polyrail/context.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

struct ucp_context {
  explicit ucp_context(const ucp_params_t& params);

  // The caller is an MPI or the like, which cannot go on without any of its peers. Only those say
  // how many there will be.
  const bool is_job;
  // So many processes belong to the job, if the caller connects to those before any other. Else 0.
  const std::size_t first_ranks;
  const polyrail::Context library;
  const std::uint64_t features;
  const std::size_t request_size;
  const ucp_request_init_callback_t request_init;
  const ucp_request_cleanup_callback_t request_cleanup;
  const std::string name;
  std::atomic<std::size_t> workers{0};  // It orders nothing else.
};
