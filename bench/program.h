// What the main() of every benchmark program does.
#pragma once

#include <exception>
#include <iostream>

namespace polyrail::bench {

// Gives the exit status, after printing why if `body` throws.
int run_program(const char* name, const auto& body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << name << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace polyrail::bench
