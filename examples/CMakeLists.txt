# Builds as part of polyrail, or alone against an installed polyrail, as an application would.
cmake_minimum_required(VERSION 3.25)
project(polyrail_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(polyrail 0.1 REQUIRED)
endif()

foreach(example hello pages)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE polyrail::polyrail)
endforeach()
