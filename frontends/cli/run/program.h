// What a word of the command names.
#pragma once

#include <filesystem>

namespace polyrail::cli {

// Gives the real file that a shell would run for this word, or an empty path.
std::filesystem::path program_named(const std::filesystem::path& word);
// Returns whether the word names Python, or a script for it such as vllm or torchrun.
bool is_python(const std::filesystem::path& word);

}  // namespace polyrail::cli
