// A few lines on the terminal behind stderr, redrawn in place.
#pragma once

#include <string>
#include <vector>

#include "base/immovable.h"

namespace polyrail::cli {

// The cursor rests on an empty line above the panel. So a line that anyone else prints, such as
// the library's log, stays on the screen and only moves the panel down.
class Panel : Immovable {
 public:
  // Whether stderr is a terminal that can move its cursor.
  static bool is_possible();

  // From now on, Ctrl-C erases the panel before it ends the process.
  Panel();
  ~Panel() { erase(); }

  // The lines may come from anyone. What does not fit on the screen is left out.
  void draw(const std::vector<std::string>& lines);
  void erase();

 private:
  bool drawn_ = false;
};

// Gives the text that draws `lines` on a screen of this size, and puts the cursor back.
std::string drawing_of(const std::vector<std::string>& lines, std::size_t rows,
                       std::size_t columns);

}  // namespace polyrail::cli
