# Builds as part of polyrail, or alone against an installed polyrail, as an application would.
cmake_minimum_required(VERSION 3.25)
project(polyrail_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(polyrail 0.1 REQUIRED)
endif()

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE polyrail::polyrail)
