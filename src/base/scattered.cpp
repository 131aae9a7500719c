#include "base/scattered.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace polyrail::scattered {
namespace {

// Each kind of vector has its own store for a line, which must be aligned. A cold one goes past the
// caches, which saves reading the line first.
#if defined(__x86_64__)
struct Avx512 {
  template <CacheHint Kind>
  [[gnu::target("avx512f")]] static void copy_line(std::byte* to, const std::byte* from) noexcept {
    const __m512i vector = _mm512_loadu_si512(from);
    if constexpr (Kind == CacheHint::cold) {
      _mm512_stream_si512(reinterpret_cast<__m512i*>(to), vector);
    } else {
      _mm512_store_si512(to, vector);
    }
  }
};

struct Avx2 {
  template <CacheHint Kind>
  [[gnu::target("avx2")]] static void copy_line(std::byte* to, const std::byte* from) noexcept {
    for (std::size_t at = 0; at < line; at += sizeof(__m256i)) {
      const __m256i vector = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
      if constexpr (Kind == CacheHint::cold) {
        _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), vector);
      } else {
        _mm256_store_si256(reinterpret_cast<__m256i*>(to + at), vector);
      }
    }
  }
};
#endif

struct Baseline {
  template <CacheHint Kind>
  static void copy_line(std::byte* to, const std::byte* from) noexcept {
#if defined(__x86_64__)
    if constexpr (Kind == CacheHint::cold) {
      for (std::size_t at = 0; at < line; at += sizeof(__m128i))
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from + at));
      return;
    }
#endif
    std::memcpy(to, from, line);
  }
};

// While a line is copied, the one that is due so many bytes later is asked for.
constexpr std::size_t bytes_ahead = 4096;

template <typename Vectors, CacheHint Kind>
void copy_lines(const Move& move, const Move& later, Source source) noexcept {
  std::byte* const to = move.to;
  const std::byte* const from = move.from;
  const std::size_t length = move.length;
  const std::size_t ahead = std::min(length, bytes_ahead);
  std::size_t at = -reinterpret_cast<std::uintptr_t>(to) % line;
  if (at != 0) std::memcpy(to, from, Kind == CacheHint::cold ? at : line);
  const auto copy_line = [&] {
    Vectors::template copy_line<Kind>(to + at, from + at);
    if (source == Source::dirtied) dirty_line(from + at);
  };
  for (; at + ahead + line <= length; at += line) {
    __builtin_prefetch(from + at + ahead);
    copy_line();
  }
  // A prefetch needs no valid address.
  const auto next = reinterpret_cast<std::uintptr_t>(later.from);
  const std::size_t last = later.length;
  std::size_t there = 0;
  for (; at + line <= length; at += line, there = std::min(there + line, last)) {
    __builtin_prefetch(reinterpret_cast<const void*>(next + there));
    copy_line();
  }
  __builtin_prefetch(reinterpret_cast<const void*>(next + there));
  if (at == length) return;
  // A warm copy may store some bytes twice, and so needs no call.
  if constexpr (Kind == CacheHint::warm) {
    std::memcpy(to + length - line, from + length - line, line);
  } else {
    std::memcpy(to + at, from + at, length - at);
  }
}

#if defined(__x86_64__)
template <CacheHint Kind>
[[gnu::target("avx512f"), gnu::flatten]] void copy_by_avx512(const Move& move, const Move& later,
                                                             Source source) noexcept {
  copy_lines<Avx512, Kind>(move, later, source);
}

template <CacheHint Kind>
[[gnu::target("avx2"), gnu::flatten]] void copy_by_avx2(const Move& move, const Move& later,
                                                        Source source) noexcept {
  copy_lines<Avx2, Kind>(move, later, source);
}
#endif

}  // namespace

std::span<const Kernel> kernels() noexcept {
  using enum CacheHint;
  static constexpr std::array all{
      Kernel{copy_lines<Baseline, warm>, copy_lines<Baseline, cold>},
#if defined(__x86_64__)
      Kernel{copy_by_avx2<warm>, copy_by_avx2<cold>},
      Kernel{copy_by_avx512<warm>, copy_by_avx512<cold>},
#endif
  };
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2")) return std::span(all).first(1);
  if (!__builtin_cpu_supports("avx512f")) return std::span(all).first(2);
#endif
  return all;
}

void end_streaming() noexcept {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace polyrail::scattered
