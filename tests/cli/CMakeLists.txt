# The command's parts, and the real binary as a user runs it.
if(NOT TARGET polyrail_cli)
  return()
endif()
find_package(nlohmann_json REQUIRED)

# CliLive expects drawings within a short run, and CliSecondProcess pins processes to cores.
polyrail_add_test(cli_tests BY_SUITE SIDE_BY_SIDE ALONE CliLive CliSecondProcess
  SOURCES command.cpp arguments_test.cpp cuda_test.cpp json_test.cpp listen_test.cpp live_test.cpp
          parts_test.cpp process_test.cpp run_test.cpp trace_test.cpp verify_test.cpp
  LIBRARIES polyrail_cli_linked_parts polyrail::polyrail nlohmann_json::nlohmann_json)
add_dependencies(cli_tests polyrail_cli)
set_source_files_properties(command.cpp process_test.cpp run_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "COMMAND_FILE=\"$<TARGET_FILE:polyrail_cli>\"")
set_property(SOURCE run_test.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS "INSTALLED_LIBRARY_FOLDER=\"${bin_to_lib}\"")
add_dependencies(cli_tests polyrail_cuda_model)
set_property(SOURCE command.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  "CUDA_MODEL_DIRECTORY=\"${cuda_model_directory}\"")

# The failover demo, and a run whose --connect link is cut, between two test hosts.
find_package(Python3 3.11 COMPONENTS Interpreter)
if(Python3_FOUND)
  foreach(case demo idle-target)
    add_test(NAME CliTwoHosts.${case}
      COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts_test.py
              ${PROJECT_BINARY_DIR} ${case})
    set_tests_properties(CliTwoHosts.${case} PROPERTIES
      ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench SKIP_RETURN_CODE 77 TIMEOUT 120
      ${share_ALONE})
  endforeach()
endif()
