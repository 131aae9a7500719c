#include "cuda/kernel.h"

namespace polyrail::cuda {

// The version and the target are old on purpose: a driver takes any PTX that is not newer than it.
const char* const kernel_text = R"ptx(
.version 6.0
.target sm_50
.address_size 64

.visible .entry polyrail_move(
    .param .u64 moves,
    .param .u64 to_pages,
    .param .u64 from_pages,
    .param .u64 to_stride,
    .param .u64 from_stride,
    .param .u32 page_count,
    .param .u32 piece_count,
    .param .u32 team_shift)
{
  .reg .pred %is, %has<4>;
  .reg .b32 %block, %width, %index, %shift, %piece, %count, %move, %page, %v<16>;
  .reg .b64 %to, %from, %length, %thread, %threads, %at, %step, %whole, %a, %b, %at<4>;

  // Which piece, and which of the threads that share it.
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %index, %tid.x;
  cvt.u64.u32 %a, %index;
  mad.wide.u32 %a, %block, %width, %a;
  ld.param.u32 %shift, [team_shift];
  mov.u64 %threads, 1;
  shl.b64 %threads, %threads, %shift;
  sub.u64 %thread, %threads, 1;
  and.b64 %thread, %thread, %a;
  shr.u64 %a, %a, %shift;
  cvt.u32.u64 %piece, %a;
  ld.param.u32 %count, [piece_count];
  setp.ge.u32 %is, %piece, %count;
  @%is bra END;

  ld.param.u32 %count, [page_count];
  div.u32 %move, %piece, %count;
  rem.u32 %page, %piece, %count;
  ld.param.u64 %a, [moves];
  cvta.to.global.u64 %a, %a;
  mad.wide.u32 %a, %move, 24, %a;
  ld.global.u64 %to, [%a];
  ld.global.u64 %from, [%a+8];
  ld.global.u64 %length, [%a+16];

  ld.param.u64 %a, [to_pages];
  cvta.to.global.u64 %a, %a;
  mad.wide.u32 %a, %page, 4, %a;
  ld.global.u32 %v0, [%a];
  ld.param.u64 %a, [from_pages];
  cvta.to.global.u64 %a, %a;
  mad.wide.u32 %a, %page, 4, %a;
  ld.global.u32 %v1, [%a];
  cvt.u64.u32 %a, %v0;
  ld.param.u64 %b, [to_stride];
  mad.lo.u64 %to, %a, %b, %to;
  cvta.to.global.u64 %to, %to;
  cvt.u64.u32 %a, %v1;
  ld.param.u64 %b, [from_stride];
  mad.lo.u64 %from, %a, %b, %from;
  cvta.to.global.u64 %from, %from;

  // The widest access that both addresses allow covers the bytes up to %whole.
  mov.u64 %whole, 0;
  or.b64 %a, %to, %from;
  and.b64 %b, %a, 3;
  setp.ne.u64 %is, %b, 0;
  @%is bra BYTES;
  and.b64 %b, %a, 15;
  setp.ne.u64 %is, %b, 0;
  @%is bra WORDS;

  and.b64 %whole, %length, -16;
  shl.b64 %at, %thread, 4;
  shl.b64 %step, %threads, 4;
FOUR_VECTORS:
  // Four loads are in flight before the first store.
  setp.ge.u64 %is, %at, %whole;
  @%is bra BYTES;
  mad.lo.u64 %at1, %step, 1, %at;
  setp.lt.u64 %has1, %at1, %whole;
  mad.lo.u64 %at2, %step, 2, %at;
  setp.lt.u64 %has2, %at2, %whole;
  mad.lo.u64 %at3, %step, 3, %at;
  setp.lt.u64 %has3, %at3, %whole;
  add.u64 %a, %from, %at;
  ld.global.v4.u32 {%v0, %v1, %v2, %v3}, [%a];
  add.u64 %a, %from, %at1;
  @%has1 ld.global.v4.u32 {%v4, %v5, %v6, %v7}, [%a];
  add.u64 %a, %from, %at2;
  @%has2 ld.global.v4.u32 {%v8, %v9, %v10, %v11}, [%a];
  add.u64 %a, %from, %at3;
  @%has3 ld.global.v4.u32 {%v12, %v13, %v14, %v15}, [%a];
  add.u64 %b, %to, %at;
  st.global.v4.u32 [%b], {%v0, %v1, %v2, %v3};
  add.u64 %b, %to, %at1;
  @%has1 st.global.v4.u32 [%b], {%v4, %v5, %v6, %v7};
  add.u64 %b, %to, %at2;
  @%has2 st.global.v4.u32 [%b], {%v8, %v9, %v10, %v11};
  add.u64 %b, %to, %at3;
  @%has3 st.global.v4.u32 [%b], {%v12, %v13, %v14, %v15};
  mad.lo.u64 %at, %step, 4, %at;
  bra FOUR_VECTORS;

WORDS:
  and.b64 %whole, %length, -4;
  shl.b64 %at, %thread, 2;
  shl.b64 %step, %threads, 2;
ONE_WORD:
  setp.ge.u64 %is, %at, %whole;
  @%is bra BYTES;
  add.u64 %a, %from, %at;
  ld.global.u32 %v0, [%a];
  add.u64 %b, %to, %at;
  st.global.u32 [%b], %v0;
  add.u64 %at, %at, %step;
  bra ONE_WORD;

BYTES:
  add.u64 %at, %whole, %thread;
ONE_BYTE:
  setp.ge.u64 %is, %at, %length;
  @%is bra END;
  add.u64 %a, %from, %at;
  ld.global.u8 %v0, [%a];
  add.u64 %b, %to, %at;
  st.global.u8 [%b], %v0;
  add.u64 %at, %at, %threads;
  bra ONE_BYTE;
END:
  ret;
}
)ptx";

}  // namespace polyrail::cuda
