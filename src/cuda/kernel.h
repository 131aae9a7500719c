// The gather-scatter kernel, as PTX that the driver compiles for whichever GPU there is.
//
//   polyrail_move(const Move* moves, const u32* to_pages, const u32* from_pages,
//                 u64 to_stride, u64 from_stride, u32 page_count, u32 piece_count, u32 team_shift)
//
// Each 2^team_shift consecutive threads of the grid are a team, so a block can hold many teams, and
// a team can span many blocks. Team x copies move x / page_count, shifted by page x % page_count.
#pragma once

namespace polyrail::cuda {

inline constexpr const char* kernel_name = "polyrail_move";
extern const char* const kernel_text;

}  // namespace polyrail::cuda
