#include "program.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "text.h"

namespace polyrail::cli {

namespace fs = std::filesystem;

fs::path program_named(const fs::path& word) {
  const char* const path = std::getenv("PATH");
  const std::string_view folders = word.has_parent_path() || path == nullptr ? "." : path;
  for (const fs::path folder : split(folders, ':')) {
    std::error_code missing;
    if (access((folder / word).c_str(), X_OK) == 0) return fs::canonical(folder / word, missing);
  }
  return {};
}

bool is_python(const fs::path& word) {
  if (word.filename().native().starts_with("python")) return true;
  std::array<char, 256> first_line{};
  std::ifstream(program_named(word)).getline(first_line.data(), first_line.size());
  const std::string_view line{first_line.data()};
  return line.starts_with("#!") && line.find("python", line.rfind('/')) != std::string_view::npos;
}

}  // namespace polyrail::cli
