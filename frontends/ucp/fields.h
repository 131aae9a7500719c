// Reads the structures that UCP's calls take. A field counts only if its bit is in the mask: the
// caller may have left the rest unset, or have been built with a shorter structure.
#pragma once

#include <polyrail/operation.h>
#include <ucp/api/ucp.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace polyrail::ucp {

inline bool has(const auto& fields, std::uint64_t bits) noexcept {
  return (fields.field_mask & bits) != 0;
}

inline bool has(const ucp_request_param_t& param, std::uint64_t bits) noexcept {
  return (param.op_attr_mask & bits) != 0;
}

inline bool has_flag(const ucp_request_param_t& param, std::uint32_t flag) noexcept {
  return has(param, UCP_OP_ATTR_FIELD_FLAGS) && (param.flags & flag) != 0;
}

inline ucp_datatype_t datatype_of(const ucp_request_param_t& param) noexcept {
  return has(param, UCP_OP_ATTR_FIELD_DATATYPE) ? param.datatype : ucp_dt_make_contig(1);
}

// The number that stands for an unknown type differs between releases, so only `host` is believed.
inline MemoryKind memory_kind_of(const ucp_request_param_t& param) noexcept {
  return has(param, UCP_OP_ATTR_FIELD_MEMORY_TYPE) && param.memory_type == UCS_MEMORY_TYPE_HOST
             ? MemoryKind::host
             : MemoryKind::detect;
}

// Fills in a field for text, which always ends with a zero.
inline void copy_text(std::span<char> to, std::string_view text) noexcept {
  if (!to.empty()) to[text.copy(to.data(), to.size() - 1)] = '\0';
}

}  // namespace polyrail::ucp
