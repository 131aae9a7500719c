// Lines up text in columns.
#pragma once

#include <string>
#include <vector>

namespace polyrail::cli {

using Row = std::vector<std::string>;

// Gives indented lines whose columns are aligned on the left.
std::string format_table(const std::vector<Row>& rows);

}  // namespace polyrail::cli
