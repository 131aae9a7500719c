// What libFuzzer calls. It ignores options that start with two dashes, so those are ours:
//   --target=NAME    the one to run; without it, the program lists them
//   --seeds=FOLDER   writes the target's seeds there first
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "fuzz/fuzz.h"

namespace {

using namespace polyrail::fuzz;

const Target* chosen = nullptr;

std::string_view option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return {};
}

void write_seeds(std::string_view folder) {
  std::size_t number = 0;
  for (const Buffer& seed : chosen->seeds()) {
    std::ofstream file(fmt::format("{}/seed-{}", folder, number++), std::ios::binary);
    file.write(reinterpret_cast<const char*>(seed.data()), std::ssize(seed));
    check(file.good(), "cannot write a seed in {}", folder);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* count, char*** values) {
  const std::span arguments(*values, *count);
  const std::string_view name = option(arguments, "--target=");
  const auto* const found = std::ranges::find(targets, name, &Target::name);
  if (found == targets.end()) {
    for (const Target* const target : targets) fmt::print("{}\n", target->name);
    std::exit(name.empty() ? 0 : 2);
  }
  chosen = *found;
  if (const std::string_view folder = option(arguments, "--seeds="); !folder.empty())
    write_seeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run(std::as_bytes(std::span(data, size)));
  return 0;
}
// NOLINTEND(readability-identifier-naming)
