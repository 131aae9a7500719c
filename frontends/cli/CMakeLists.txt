# The polyrail command, on the public API and the library's helpers for text and descriptors.
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The library's helpers for text, which it does not export. Where it is linked in, its own are used.
set(base ${PROJECT_SOURCE_DIR}/src/base)
add_library(polyrail_cli_text STATIC ${base}/printable.cpp ${base}/units.cpp ${base}/words.cpp)
target_include_directories(polyrail_cli_text PUBLIC
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(polyrail_cli_text PUBLIC polyrail_fmt)

# The parts that do not call the library. The benchmarks and the unit tests use them too.
add_library(polyrail_cli_parts STATIC
  cpus.cpp gpu.cpp panel.cpp second_process.cpp table.cpp text.cpp
  perf/bootstrap.cpp perf/live_view.cpp perf/pages.cpp perf/pattern.cpp perf/plan.cpp
  perf/rails.cpp perf/sockets.cpp perf/stopwatch.cpp perf/sums.cpp)
target_include_directories(polyrail_cli_parts PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ../common)
target_link_libraries(polyrail_cli_parts PUBLIC polyrail_cli_text ${CMAKE_DL_LIBS})

# The same for those that do. Whoever uses them links the library in one of its two forms.
add_library(polyrail_cli_linked_parts STATIC perf/buffers.cpp perf/listener.cpp)
target_link_libraries(polyrail_cli_linked_parts PUBLIC polyrail_cli_parts)

add_executable(polyrail_cli
  info.cpp json.cpp main.cpp
  perf/bandwidth.cpp perf/latency.cpp perf/one_sided.cpp
  perf/options.cpp perf/perf.cpp perf/progress.cpp perf/report.cpp perf/run.cpp perf/side.cpp
  perf/trace.cpp
  run/choices.cpp run/environment.cpp run/launch.cpp run/open_mpi.cpp run/program.cpp)
target_link_libraries(polyrail_cli PRIVATE
  polyrail_cli_linked_parts polyrail_embedded CLI11::CLI11 nlohmann_json::nlohmann_json)
# Neither is ever hot, and optimising their templates would double the time to build the command.
set_source_files_properties(json.cpp main.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(run/launch.cpp PROPERTIES
  COMPILE_DEFINITIONS "INSTALLED_LIBRARY_FOLDER=\"${bin_to_lib}\"")

# Most files take longer to parse their headers than to compile. The timed loops stay apart, so that
# what is inlined into them does not depend on their neighbours.
set_target_properties(polyrail_cli polyrail_cli_parts PROPERTIES
  UNITY_BUILD ${POLYRAIL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(
  perf/bandwidth.cpp perf/latency.cpp perf/one_sided.cpp perf/pattern.cpp perf/stopwatch.cpp
  perf/sums.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The library is linked in, so that the command runs where it alone is copied.
set_target_properties(polyrail_cli PROPERTIES OUTPUT_NAME polyrail INSTALL_RPATH "")
install(TARGETS polyrail_cli)
