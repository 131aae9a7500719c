// The file behind --trace.
#pragma once

#include <fstream>
#include <string>

#include "perf/sample.h"

namespace polyrail::cli {

class Trace {
 public:
  // Creates or empties the file.
  explicit Trace(std::string path);

  // Writes one line at once, so that a tool can follow the run.
  void write(const Sample& sample);

 private:
  void check() const;

  std::string path_;
  std::ofstream file_;
};

}  // namespace polyrail::cli
