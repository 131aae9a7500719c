#include "ucp/message.h"

#include <algorithm>
#include <ostream>

namespace polyrail::test {
namespace {

// A long message so has more pieces than one system call takes.
constexpr std::array<std::size_t, 5> piece_sizes{7, 0, 1, 4096, 50'001};
constexpr std::size_t generic_count = 3;

Message& message_of(void* state) { return *static_cast<Message*>(state); }

}  // namespace

void PrintTo(Shape shape, std::ostream* out) {
  constexpr std::array names{"contiguous", "iov", "generic", "coarse iov"};
  *out << names.at(static_cast<std::size_t>(shape));
}

const ucp_generic_dt_ops_t Message::callbacks{
    .start_pack = [](void* context, const void* buffer,
                     std::size_t count) { return message_of(context).start(buffer, count); },
    .start_unpack = [](void* context, void* buffer,
                       std::size_t count) { return message_of(context).start(buffer, count); },
    .packed_size = [](void* state) { return message_of(state).size_; },
    .pack =
        [](void* state, std::size_t offset, void* to, std::size_t most) {
          Message& self = message_of(state);
          const std::size_t left = self.size_ - offset;
          const std::size_t size = left <= most ? left : most - most % self.granule;
          std::copy_n(self.take(offset, size), size, static_cast<std::byte*>(to));
          return size;
        },
    .unpack =
        [](void* state, std::size_t offset, const void* from, std::size_t size) {
          Message& self = message_of(state);
          std::copy_n(static_cast<const std::byte*>(from), size, self.take(offset, size));
          return self.unpack_status;
        },
    .finish = [](void* state) { EXPECT_GE(--message_of(state).open_states_, 0); },
};

Message::Message(Shape shape, std::size_t size)
    : shape_(shape == Shape::coarse_iov ? Shape::iov : shape), size_(size) {
  if (shape_ == Shape::iov) {
    const std::size_t scale = shape == Shape::coarse_iov ? 61 : 1;
    datatype = ucp_dt_make_iov();
    for (std::size_t left = size; left > 0; left -= pieces_.back().size())
      pieces_.emplace_back(
          std::min(left, scale * piece_sizes.at(pieces_.size() % piece_sizes.size())));
    for (Buffer& piece : pieces_) iov_.push_back({piece.data(), piece.size()});
    return;
  }
  pieces_.emplace_back(size);
  if (shape == Shape::generic) must(ucp_dt_create_generic(&callbacks, this, &datatype));
}

Message::Message(Shape shape, std::size_t size, std::uint64_t seed) : Message(shape, size) {
  const Buffer whole = pattern(size, seed);
  const std::byte* next = whole.data();
  for (Buffer& piece : pieces_) {
    std::copy_n(next, piece.size(), piece.data());
    next += piece.size();
  }
}

Message::~Message() {
  EXPECT_EQ(open_states_, 0);
  if (shape_ == Shape::generic) ucp_dt_destroy(datatype);
}

// Only the callbacks know what the buffer and the count of a generic message mean.
void* Message::buffer() {
  if (shape_ == Shape::generic) return &pieces_;
  return shape_ == Shape::iov ? static_cast<void*>(iov_.data()) : pieces_.front().data();
}

std::size_t Message::count() const {
  if (shape_ == Shape::generic) return generic_count;
  return shape_ == Shape::iov ? iov_.size() : size_;
}

Buffer Message::contents() const {
  Buffer whole;
  whole.reserve(size_);
  for (const Buffer& piece : pieces_) whole.insert(whole.end(), piece.begin(), piece.end());
  return whole;
}

void* Message::start(const void* buffer, std::size_t count) {
  EXPECT_EQ(buffer, &pieces_);
  EXPECT_EQ(count, generic_count);
  ++open_states_;
  return this;
}

std::byte* Message::take(std::size_t offset, std::size_t size) {
  EXPECT_GT(open_states_, 0) << "a callback came after finish()";
  EXPECT_LE(offset + size, size_);
  moved += size;
  largest_piece = std::max(largest_piece, size);
  return pieces_.front().data() + offset;
}

}  // namespace polyrail::test
