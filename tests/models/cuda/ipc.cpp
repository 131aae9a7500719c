// Legacy IPC handles. One names a descriptor of its exporter, which the importer opens in /proc.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "models/cuda/device.h"

namespace polyrail::test::cuda::model {
namespace {

struct Exported {
  int process;
  int descriptor;
  std::uint64_t inode;  // tells a later allocation, or process, with the same two numbers
  Pointer start;
  std::size_t size;
};

std::shared_ptr<Block> open_block(const Exported& exported) {
  const std::string path =
      "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.descriptor);
  // By now the number may stand for anything, so it is opened for use only if it is the block.
  struct stat file{};
  require(stat(path.c_str(), &file) == 0 && file.st_ino == exported.inode, Result::invalid_handle);
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  require(descriptor >= 0, Result::invalid_handle);
  auto block = std::make_shared<Block>(descriptor);
  require(block->inode() == exported.inode && !block->header().freed, Result::invalid_handle);
  block->id = ++state().last_buffer_id;
  return block;
}

}  // namespace

Result get_ipc_handle(IpcHandle* handle, Pointer pointer) {
  current();
  const auto mapping = state().space.find(pointer);
  require(mapping && mapping->kind == Kind::plain && mapping->start == pointer);
  const Exported exported{.process = getpid(),
                          .descriptor = mapping->block->descriptor(),
                          .inode = mapping->block->inode(),
                          .start = mapping->start,
                          .size = mapping->size};
  *handle = {};
  std::memcpy(handle->data(), &exported, sizeof exported);
  return Result::success;
}

Result open_ipc_handle(Pointer* pointer, IpcHandle handle, unsigned flags) {
  Context& context = current();
  Exported exported{};
  std::memcpy(&exported, handle.data(), sizeof exported);
  require(flags == lazy_peer_access);
  require(exported.process != getpid(), Result::invalid_context);

  for (const auto& [start, open] : state().space.mappings) {
    if (open->kind != Kind::opened || open->exporter != exported.process) continue;
    if (open->context->device != context.device) continue;
    require(open->context == &context, Result::invalid_context);
    if (open->block->inode() == exported.inode) {
      ++open->opens;
      *pointer = start;
      return Result::success;
    }
    // What the exporter once had at these addresses is still open here.
    require(open->exported_at >= exported.start + exported.size ||
                exported.start >= open->exported_at + open->size,
            Result::already_mapped);
  }

  auto block = open_block(exported);
  require(reaches(context.device, block->header().device), Result::peer_access_unsupported);
  *pointer = state().space.take(exported.size, 256);
  state().space.add({.kind = Kind::opened,
                     .start = *pointer,
                     .size = exported.size,
                     .context = &context,
                     .block = std::move(block),
                     .exporter = exported.process,
                     .exported_at = exported.start});
  return Result::success;
}

Result close_ipc_handle(Pointer pointer) {
  const Context& context = current();
  const auto mapping = state().space.find(pointer);
  require(mapping && mapping->kind == Kind::opened && mapping->start == pointer);
  require(mapping->context == &context, Result::invalid_context);
  // The driver waits first, but does not promise to, so work on the mapping is a violation.
  if (--mapping->opens == 0) state().space.remove(*mapping);
  drain(context);
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
