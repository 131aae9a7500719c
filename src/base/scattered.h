// Many short copies to or from scattered places, where the time goes in waiting for memory.
//
// The core's own prefetcher cannot guess where the next piece lies. So each line of a later piece
// is asked for while a line of this one is copied.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "base/bytes.h"

namespace polyrail {

// A hint says whether a transfer's destination may stay in the caches.
enum class CacheHint : std::uint8_t { warm, cold };

// A transfer of 8 MiB or more would push its own start out of the caches.
constexpr CacheHint cache_hint_of(std::uint64_t transfer_bytes) noexcept {
  return transfer_bytes >= (std::uint64_t{8} << 20U) ? CacheHint::cold : CacheHint::warm;
}

// Says whether a copy leaves its source's lines as dirty_line() does, as far as that is cheap.
enum class Source : bool { clean, dirtied };

struct Move {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::size_t length = 0;
};

namespace scattered {

inline constexpr std::size_t line = 64;
// From this length on, memcpy has the time to get up to speed.
inline constexpr std::size_t long_piece = std::size_t{32} << 10U;

// Copies a piece of at least two lines, and asks for the start of a later one.
using CopyLines = void (*)(const Move& move, const Move& later, Source source) noexcept;
struct Kernel {
  CopyLines warm;
  CopyLines cold;
};
// Gives those that this CPU can run, with the widest vectors last.
std::span<const Kernel> kernels() noexcept;
// Orders the lines of cold copies before later stores. Without this fence they are not ordered.
void end_streaming() noexcept;

template <CacheHint Kind>
[[gnu::always_inline]] inline void copy_piece(const Move& move, const Move& later,
                                              Source source) noexcept {
  static const Kernel kernel = kernels().back();
  if (move.length < 2 * line ||
      (Kind == CacheHint::warm && move.length >= long_piece && source == Source::clean)) {
    copy_bytes(move.to, move.from, move.length);
  } else {
    (Kind == CacheHint::warm ? kernel.warm : kernel.cold)(move, later, source);
  }
}

// `move_of` gives the Move for a piece's number. It is called several times for each piece, since
// later pieces are prefetched.
template <CacheHint Kind, typename MoveOf>
void copy_pieces(std::size_t count, MoveOf move_of, Source source) noexcept {
  constexpr std::size_t pages_ahead = 8;  // for the sake of their translations
  // A chunk mostly ends within a piece, and the next one goes on from there. In a ring, what
  // follows may still be being written.
  const std::size_t beyond = source == Source::clean ? long_piece : 0;
  const auto touch = [&](std::size_t number) {
    const Move move = move_of(number);
    __builtin_prefetch(move.from);
    __builtin_prefetch(move.to);
  };
  for (std::size_t i = 1; i < std::min(count, pages_ahead); ++i) touch(i);
  for (std::size_t i = 0; i < count; ++i) {
    if (i + pages_ahead < count) touch(i + pages_ahead);
    const Move move = move_of(i);
    const std::size_t later = i + (move.length > 1024 ? 1 : 4);
    copy_piece<Kind>(
        move,
        later < count ? move_of(later) : Move{.from = move.from + move.length, .length = beyond},
        source);
  }
  if (Kind == CacheHint::cold) end_streaming();
}

}  // namespace scattered

template <typename MoveOf>
void copy_scattered(std::size_t count, CacheHint cache_hint, MoveOf move_of,
                    Source source = Source::clean) noexcept {
  if (count == 1 && cache_hint == CacheHint::warm && source == Source::clean) {
    const Move move = move_of(0);
    copy_bytes(move.to, move.from, move.length);
  } else if (cache_hint == CacheHint::cold) {
    scattered::copy_pieces<CacheHint::cold>(count, move_of, source);
  } else {
    scattered::copy_pieces<CacheHint::warm>(count, move_of, source);
  }
}

// `move_of` gets a part and the number of bytes before it, and gives the part's Move.
template <typename MoveOf>
void copy_parts(std::span<const Bytes> parts, CacheHint cache_hint, Source source,
                MoveOf move_of) noexcept {
  std::array<std::size_t, 128> offsets;  // NOLINT(*-member-init): filled as far as it is used
  for (std::size_t offset = 0; !parts.empty();) {
    const std::size_t count = std::min(parts.size(), offsets.size());
    for (std::size_t i = 0; i < count; ++i)
      offsets[i] = std::exchange(offset, offset + parts[i].size());
    copy_scattered(
        count, cache_hint, [&](std::size_t i) { return move_of(parts[i], offsets[i]); }, source);
    parts = parts.subspan(count);
  }
}

// These two do what gather() and scatter() do, for parts that may be many and far apart.
inline void gather_chunk(std::byte* to, std::span<const Bytes> parts,
                         CacheHint cache_hint) noexcept {
  copy_parts(parts, cache_hint, Source::clean, [&](Bytes part, std::size_t offset) {
    return Move{to + offset, part.data(), part.size()};
  });
}

inline void scatter_chunk(std::span<const Bytes> parts, const std::byte* from, CacheHint cache_hint,
                          Source source) noexcept {
  copy_parts(parts, cache_hint, source, [&](Bytes part, std::size_t offset) {
    return Move{part.data(), from + offset, part.size()};
  });
}

}  // namespace polyrail
