// Copies. Each returns as early as NVIDIA's "API synchronization behavior" lets it.
#include <algorithm>
#include <cstring>

#include "models/cuda/device.h"

namespace polyrail::test::cuda::model {
namespace {

constexpr std::size_t bytes_per_step = std::size_t{128} << 10U;

// One end of a copy.
class End {
 public:
  End(Pointer start, std::size_t size, const Context& context, int needed) : start_(start) {
    const AddressSpace& space = state().space;
    if (!space.find(start)) {
      // The driver would take it for pageable memory, and fault.
      if (space.is_device_address(start)) violation("a copy names freed or unmapped device memory");
      require(start != 0);
      return;
    }
    // Only virtual memory may go on from one mapping into the next.
    for (Pointer at = start; at - start < size; at = mappings_.back()->end()) {
      const auto& mapping = mappings_.emplace_back(space.find(at));
      require(mapping != nullptr);
      mapping->migrate();
      if (mapping->kind == Kind::mapped) {
        require((mapping->rights.at(context.device) & needed) == needed);
        require(space.reservation_of(at) == space.reservation_of(start));
      } else {
        require(at == start && size <= mapping->end() - start);
      }
    }
  }

  [[nodiscard]] bool pageable() const { return mappings_.empty() && !staged_; }
  [[nodiscard]] bool on_host() const { return mappings_.empty() || mappings_.front()->on_host(); }

  // For the work of a "synchronous" call, which is so only where SYNC_MEMOPS is set.
  void finish_if_flagged(const std::shared_ptr<Work>& work, const Context& context) const {
    bool flagged = (context.flags & context_sync_memops) != 0;
    for (const auto& mapping : mappings_) {
      flagged |= mapping->is_synchronous();
      std::erase_if(mapping->memops, [](const auto& memop) { return memop.expired(); });
      mapping->memops.push_back(work);
    }
    if (flagged) wait_for(work);
  }

  // The caller may change pageable memory as soon as the call returns.
  void stage(std::size_t size) {
    const auto* const bytes = reinterpret_cast<const std::byte*>(start_);
    staged_ = std::make_shared<std::vector<std::byte>>(bytes, bytes + size);
    start_ = reinterpret_cast<Pointer>(staged_->data());
  }

  // Up to `most` bytes that lie together and end at this offset.
  [[nodiscard]] std::span<std::byte> before(std::size_t offset, std::size_t most) const {
    const Pointer end = start_ + offset;
    for (const auto& mapping : mappings_) {
      if (end > mapping->end()) continue;
      mapping->check_alive();
      most = std::min(most, end - mapping->start);
      return {mapping->bytes_at(end - most), most};
    }
    return {reinterpret_cast<std::byte*>(end - most), most};
  }

 private:
  Pointer start_;
  std::vector<std::shared_ptr<Mapping>> mappings_;
  std::shared_ptr<std::vector<std::byte>> staged_;
};

struct Copy {
  Pointer to;
  Pointer from;
  std::size_t size;
  StreamHandle stream = StreamHandle::legacy;
  const Context* target_context = nullptr;
  const Context* source_context = nullptr;
  bool synchronous = false;
};

Result start(const Copy& copy) {
  current();
  const auto stream = stream_of(copy.stream);
  if (copy.size == 0) return Result::success;
  const auto or_streams = [&](const Context* given) -> const Context& {
    return given != nullptr ? *given : *stream->context;
  };
  const End to(copy.to, copy.size, or_streams(copy.target_context), may_read_and_write);
  End from(copy.from, copy.size, or_streams(copy.source_context), may_read);
  if (copy.to - copy.from < copy.size || copy.from - copy.to < copy.size) {
    violation("the two ends of a copy overlap");
  }
  const bool waits = to.pageable() || (to.on_host() && from.on_host()) ||
                     (copy.synchronous && (to.on_host() || (from.on_host() && !from.pageable())));
  if (from.pageable() && !waits) from.stage(copy.size);

  // Backwards, so that the last byte says nothing of the others.
  const auto work =
      enqueue(stream, {.step = [to, from, left = copy.size]() mutable {
                const auto target = to.before(left, std::min(left, bytes_per_step));
                const auto source = from.before(left, target.size());
                std::memcpy(target.last(source.size()).data(), source.data(), source.size());
                left -= source.size();
                return left == 0;
              }});
  if (waits) {
    wait_for(work);
  } else if (copy.synchronous) {
    to.finish_if_flagged(work, *stream->context);
    from.finish_if_flagged(work, *stream->context);
  }
  return stream->context->ruin;
}

}  // namespace

Result copy(Pointer to, Pointer from, std::size_t size) {
  return start({.to = to, .from = from, .size = size, .synchronous = true});
}

Result copy_async(Pointer to, Pointer from, std::size_t size, StreamHandle stream) {
  return start({to, from, size, stream});
}

Result copy_rows(const RowCopy* rows, StreamHandle stream) {
  const auto& [from, to, width, height] = *rows;
  for (const RowCopy::Side& side : {from, to}) {
    require(side.pitch >= width);
    if (side.memory_type != unified_memory || side.x != 0 || side.y != 0) {
      violation("such a copy of rows is not modelled");
    }
  }
  Result result = Result::success;
  for (std::size_t row = height; row-- != 0;) {
    result =
        start({to.address + (row * to.pitch), from.address + (row * from.pitch), width, stream});
  }
  return result;
}

// The copies have no order among themselves, so the last goes first.
// NOLINTNEXTLINE(readability-non-const-parameter): as the driver declares it
Result copy_batch(Pointer* to, Pointer* from, std::size_t* sizes, std::size_t count,
                  CopyAttributes* attributes, std::size_t* firsts, std::size_t kinds,
                  StreamHandle stream) {
  require(count != 0 && stream > StreamHandle::legacy && std::count(sizes, sizes + count, 0) == 0);
  if (kinds != 1 || *firsts != 0 || attributes->source_order != in_stream_order) {
    violation("such a batch is not modelled");
  }
  Result result = Result::success;
  while (count-- != 0) result = start({to[count], from[count], sizes[count], stream});
  return result;
}

Result copy_peer_async(Pointer to, ContextHandle its, Pointer from, ContextHandle whose,
                       std::size_t size, StreamHandle stream) {
  return start({to, from, size, stream, &context_of(its), &context_of(whose)});
}

Result set_bytes(Pointer to, unsigned char value, std::size_t size) {
  const auto stream = stream_of(StreamHandle::legacy);
  if (size == 0) return Result::success;
  const End end(to, size, *stream->context, may_read_and_write);
  require(!end.pageable());
  const auto work = enqueue(stream, {.step = [end, value, left = size]() mutable {
                              const auto target = end.before(left, std::min(left, bytes_per_step));
                              std::memset(target.data(), value, target.size());
                              left -= target.size();
                              return left == 0;
                            }});
  end.finish_if_flagged(work, *stream->context);
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
