# Models of what the tests cannot have for real.
add_library(polyrail_models STATIC sim_rail.cpp)
target_include_directories(polyrail_models PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(polyrail_models PUBLIC polyrail_internals)
