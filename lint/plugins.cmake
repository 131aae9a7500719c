# The plugins that scripts/lint loads into clang. Only that script's build tree includes this.
find_path(clang_headers clang/AST/ASTConsumer.h HINTS /usr/lib/llvm-19/include REQUIRED)
foreach(plugin tidy_scope layers)
  add_library(${plugin} MODULE ${CMAKE_CURRENT_LIST_DIR}/${plugin}.cpp)
  target_include_directories(${plugin} SYSTEM PRIVATE ${clang_headers})
  target_compile_features(${plugin} PRIVATE cxx_std_20)
  target_compile_options(${plugin} PRIVATE -Wall -Wextra -Werror -g0)
endforeach()
