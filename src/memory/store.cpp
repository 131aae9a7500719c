#include "memory/store.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include "base/bytes.h"
#include "memory/walk.h"
#include "os/address_space.h"
#include "os/system.h"

namespace polyrail::memory {
namespace {

// Where the kernel backs shared memory with huge pages, it needs this alignment in the file.
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

}  // namespace

Allocation::~Allocation() {
  if (key_.kind != 0) store_.free(*this);
}

bool Store::open() noexcept {
  if (file_) return true;
  file_bytes_ = std::min(std::uint64_t{1} << 62U, os::file_size_limit());
  errno = EFBIG;
  if (file_bytes_ < directory_bytes) return false;
  os::Fd file = os::make_shared_memory(file_bytes_);
  if (!file || !directory_.map(file, directory_bytes)) return false;
  file_ = std::move(file);
  return true;
}

DirectoryEntry* Store::directory() noexcept {
  const std::lock_guard lock(mutex_);
  return open() ? reinterpret_cast<DirectoryEntry*>(directory_.data()) : nullptr;
}

bool Store::commit_entry(std::size_t slot) {
  const std::lock_guard lock(mutex_);
  return os::commit_if_strict(file_, slot * sizeof(DirectoryEntry), sizeof(DirectoryEntry));
}

int Store::descriptor() noexcept {
  const std::lock_guard lock(mutex_);
  return file_.get();
}

std::shared_ptr<Allocation> Store::allocate(std::size_t bytes) {
  auto allocation = std::make_shared<Allocation>(*this);
  if (bytes == 0) return allocation;
  const std::string failure = fmt::format("cannot allocate {} bytes", bytes);
  if (bytes > os::total_memory()) {
    throw Error(Status::out_of_resources,
                fmt::format("{}: this machine has {}", failure, os::total_memory()));
  }
  const std::size_t length = round_up(bytes, os::page_bytes());
  std::uint64_t offset = 0;
  {
    const std::lock_guard lock(mutex_);
    if (!open()) os::throw_error(failure);
    offset = round_up(used_, length >= huge_page_bytes ? huge_page_bytes : 1);
    if (offset + length > file_bytes_) {
      throw Error(Status::out_of_resources, failure + ": raise the limit on file size (ulimit -f)");
    }
    used_ = offset + length;
  }
  if (!allocation->mapping_.map(file_, length, offset, os::InChild::shared))
    os::throw_error(failure);
  allocation->size_ = bytes;
  allocation->key_ = {.kind = wire::rail_key::store,
                      .base = address_of(allocation->mapping_.data()),
                      .length = length,
                      .key = offset};
  if (!os::commit_if_strict(file_, offset, length)) os::throw_error(failure);
  const std::lock_guard lock(mutex_);
  allocations_.emplace(allocation->key_.base, allocation);
  any_.store(true, std::memory_order_relaxed);
  return allocation;
}

std::shared_ptr<Allocation> Store::find(ConstBytes buffer) noexcept {
  if (!any_.load(std::memory_order_relaxed)) return nullptr;
  const std::uint64_t address = address_of(buffer.data());
  std::shared_ptr<Allocation> found;  // outside the lock, which its destructor takes
  {
    const std::lock_guard lock(mutex_);
    const auto after = allocations_.upper_bound(address);
    if (after != allocations_.begin()) found = std::prev(after)->second.lock();
  }
  return found && found->key().covers(address, buffer.size()) ? found : nullptr;
}

void Store::free(const Allocation& allocation) noexcept {
  {
    const std::lock_guard lock(mutex_);
    allocations_.erase(allocation.key_.base);
  }
  os::free_pages(file_, allocation.key_.key, allocation.key_.length);
}

}  // namespace polyrail::memory
