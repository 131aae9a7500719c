# What tests with real processes share.

# Patterns cover gigabytes, so they keep the build type's optimisation.
add_library(polyrail_test_pattern STATIC pattern.cpp)
target_include_directories(polyrail_test_pattern PUBLIC ${PROJECT_SOURCE_DIR}/tests)

add_library(polyrail_test_support STATIC
  inspect.cpp line.cpp network.cpp path.cpp process.cpp sandbox.cpp side.cpp)
target_compile_options(polyrail_test_support PRIVATE ${test_optimisation})
target_precompile_headers(polyrail_test_support REUSE_FROM polyrail_test_headers)
target_link_libraries(polyrail_test_support
  PUBLIC polyrail_test_pattern polyrail::polyrail GTest::gmock)
