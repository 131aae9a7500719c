// Writes samples as lines of JSON.
#include "perf/trace.h"

#include <utility>

#include "fail.h"
#include "json.h"

namespace polyrail::cli {

Trace::Trace(std::string path) : path_(std::move(path)), file_(path_) { check(); }

void Trace::write(const Sample& sample) {
  file_ << json_line(sample) << std::flush;
  check();
}

void Trace::check() const {
  if (!file_) fail("--trace: cannot write to '{}': {}", path_, error_text());
}

}  // namespace polyrail::cli
