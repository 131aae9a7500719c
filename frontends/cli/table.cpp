// Lines up text in columns.
#include "table.h"

#include <algorithm>
#include <cstddef>

namespace polyrail::cli {

std::string format_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::size_t padding = 0;
    for (std::size_t i = 0; i < row.size(); ++i) {
      text.append(padding + 2, ' ').append(row[i]);
      padding = widths[i] - row[i].size();
    }
    text += '\n';
  }
  return text;
}

}  // namespace polyrail::cli
