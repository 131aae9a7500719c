// A window on zeroed memory of the application's own.
#pragma once

#include <cstring>

#include "check.h"

namespace polyrail::test {

struct Window {
  Window(const World& world, std::size_t size, MPI_Info hints = MPI_INFO_NULL)
      : memory(size), rank(world.rank) {
    MPI_Win_create(memory.data(), count_of(memory), 1, hints, world.comm, &handle);
  }
  ~Window() { MPI_Win_free(&handle); }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  // A copy of our own memory, taken outside any epoch.
  [[nodiscard]] Buffer contents() const {
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, handle);
    Buffer copy = memory;
    MPI_Win_unlock(rank, handle);
    return copy;
  }

  template <typename Number>
  [[nodiscard]] Number number_at(std::size_t offset) const {
    Number number{};
    std::memcpy(&number, contents().data() + offset, sizeof number);
    return number;
  }

  Buffer memory;
  int rank;
  MPI_Win handle{};
};

inline void put(const Buffer& out, int to, MPI_Aint offset, MPI_Win window) {
  MPI_Put(out.data(), count_of(out), MPI_BYTE, to, offset, count_of(out), MPI_BYTE, window);
}

inline void get(Buffer& in, int from, MPI_Aint offset, MPI_Win window) {
  MPI_Get(in.data(), count_of(in), MPI_BYTE, from, offset, count_of(in), MPI_BYTE, window);
}

}  // namespace polyrail::test
