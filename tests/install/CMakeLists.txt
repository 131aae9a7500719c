# Tests of the installed tree, as an application's build sees it.
if(POLYRAIL_SANITIZE)
  # An instrumented library needs its sanitizer's runtime, and is not what anybody installs.
  return()
endif()

set(work ${CMAKE_CURRENT_BINARY_DIR}/work)
set(environment
  BUILD=${PROJECT_BINARY_DIR} EXAMPLES=${PROJECT_SOURCE_DIR}/examples WORK=${work}
  PREFIX=${work}/moved BINDIR=${CMAKE_INSTALL_BINDIR} LIBDIR=${CMAKE_INSTALL_LIBDIR}
  CMAKE=${CMAKE_COMMAND} CMAKE_GENERATOR=${CMAKE_GENERATOR} CXX=${CMAKE_CXX_COMPILER}
  VERSION=${PROJECT_VERSION} POLYRAIL_RAILS=shm,tcp:lo)

function(add_install_test name fixture_role)
  add_test(NAME Install.${name} COMMAND ${own_network} ${CMAKE_CURRENT_SOURCE_DIR}/check ${name})
  set_tests_properties(Install.${name} PROPERTIES
    ENVIRONMENT "${environment}" TIMEOUT 120 ${share_ordinary} ${fixture_role} installed_tree)
endfunction()

add_install_test(installs_and_is_moved FIXTURES_SETUP)
add_install_test(examples_build_with_cmake FIXTURES_REQUIRED)
add_install_test(example_builds_with_pkg_config FIXTURES_REQUIRED)
add_install_test(each_header_compiles_alone FIXTURES_REQUIRED)
add_install_test(exports_exactly_the_public_api FIXTURES_REQUIRED)
add_install_test(library_needs_only_the_language_runtime FIXTURES_REQUIRED)
add_install_test(library_names_its_release FIXTURES_REQUIRED)
add_install_test(program_of_an_earlier_release_does_not_load FIXTURES_REQUIRED)
if(POLYRAIL_BUILD_CLI)
  add_install_test(command_runs FIXTURES_REQUIRED)
  if(TARGET polyrail_ucp)
    add_install_test(command_preloads_the_ucp_library FIXTURES_REQUIRED)
  endif()
endif()
