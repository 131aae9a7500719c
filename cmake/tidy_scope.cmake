# The plugin that scripts/lint loads into clang-tidy. Only that script's build tree includes this.
find_path(clang_headers clang/AST/ASTConsumer.h HINTS /usr/lib/llvm-19/include REQUIRED)
add_library(tidy_scope MODULE ${CMAKE_CURRENT_LIST_DIR}/tidy_scope.cpp)
target_include_directories(tidy_scope SYSTEM PRIVATE ${clang_headers})
target_compile_features(tidy_scope PRIVATE cxx_std_20)
target_compile_options(tidy_scope PRIVATE -Wall -Wextra -Werror -g0)
