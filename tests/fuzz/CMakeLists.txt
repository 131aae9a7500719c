# The fuzz targets. Every build runs them briefly as a test; scripts/fuzz gives them to libFuzzer.
add_library(polyrail_fuzz_targets OBJECT
  entry.cpp handshake.cpp packets.cpp parsers.cpp protocol.cpp)
target_include_directories(polyrail_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(polyrail_fuzz_targets PUBLIC polyrail_rdma_model)

if(NOT POLYRAIL_FUZZ)
  target_compile_options(polyrail_fuzz_targets PRIVATE ${test_optimisation})
  target_link_libraries(polyrail_fuzz_targets PUBLIC polyrail_internals)
  set_target_properties(polyrail_fuzz_targets PROPERTIES UNITY_BUILD ${POLYRAIL_UNITY})
  polyrail_add_test(fuzz_tests WHOLE SIDE_BY_SIDE
    SOURCES fuzz_test.cpp LIBRARIES polyrail_fuzz_targets)
  target_compile_definitions(fuzz_tests PRIVATE MUTATIONS=$<IF:$<CONFIG:Release>,200,10>)
  return()
endif()

# Only the parts of the library that the targets reach, and only these guide the fuzzer.
get_target_property(sources polyrail_objects SOURCES)
list(FILTER sources INCLUDE REGEX
  "/src/((base|device|engine|memory|os|wire|rail/rdma)/|rail/(claims|gpu_path|rail|tcp/inbox))")
list(FILTER sources EXCLUDE REGEX "/rdma_rail.cpp$")
foreach(source IN LISTS sources)
  get_source_file_property(group ${source} TARGET_DIRECTORY polyrail_objects UNITY_GROUP)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
add_library(polyrail_fuzzed STATIC ${sources})
set_target_properties(polyrail_fuzzed PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(polyrail_fuzzed PUBLIC
  $<TARGET_PROPERTY:polyrail_objects,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(polyrail_fuzzed PRIVATE -fsanitize=fuzzer-no-link)
target_link_libraries(polyrail_fuzzed PUBLIC polyrail_fmt polyrail_sodium Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(polyrail_fuzz_targets PUBLIC polyrail_fuzzed)

add_executable(fuzzer)
target_link_libraries(fuzzer PRIVATE polyrail_fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
