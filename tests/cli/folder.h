// A temporary folder to copy the command into.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "fail.h"

namespace polyrail::cli {

class Folder {
 public:
  Folder() {
    std::string name = std::filesystem::temp_directory_path() / "polyrail-copy-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) fail("cannot make {}: {}", name, error_text());
    root_ = std::filesystem::canonical(name);
  }
  ~Folder() { std::filesystem::remove_all(root_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  // The path of a file in it, whose folders then exist.
  [[nodiscard]] std::filesystem::path place(const std::filesystem::path& file) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    return root_ / file;
  }
  // Copies a file into one of its folders, and gives the copy's path.
  std::filesystem::path take(const std::filesystem::path& file,
                             const std::filesystem::path& folder) const {
    auto copy = place(folder / file.filename());
    std::filesystem::copy_file(file, copy);
    return copy;
  }

 private:
  std::filesystem::path root_;
};

}  // namespace polyrail::cli
