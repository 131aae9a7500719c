# The Python package, on the public API and a few headers of src/. A build tree gets it in
# python/, for PYTHONPATH.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.10 or later, with its headers. "
                      "Debian and Ubuntu call them python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3 CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind 3: "
                      "${Python_EXECUTABLE} -m pip install nanobind")
endif()

set(package ${PROJECT_BINARY_DIR}/python/polyrail)
set(stub ${CMAKE_CURRENT_SOURCE_DIR}/polyrail/_core.pyi)
add_custom_command(OUTPUT descriptions.inc
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/describe.py ${stub} descriptions.inc
  DEPENDS describe.py ${stub})
add_custom_target(polyrail_python_descriptions DEPENDS descriptions.inc)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(polyrail_python NOMINSIZE NOSTRIP PROTECT_STACK NB_SUPPRESS_WARNINGS ${sources})
add_dependencies(polyrail_python polyrail_python_descriptions)
target_include_directories(polyrail_python PRIVATE
  ../common ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(polyrail_python PRIVATE polyrail::polyrail Threads::Threads)
# -O3 makes it no faster, only slower to compile.
target_compile_options(polyrail_python PRIVATE $<$<CONFIG:Release>:-O2 -ftree-vectorize>)
set_target_properties(polyrail_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib"
  UNITY_BUILD ${POLYRAIL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
# nanobind's own sources are not ours to hold to our warnings.
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^nanobind")
target_compile_options(${targets} PRIVATE -w $<$<CONFIG:Release>:-O2>)

file(GLOB python_files CONFIGURE_DEPENDS polyrail/*.py polyrail/*.pyi polyrail/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(file IN LISTS python_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)

# A wheel's install prefix is the package's folder. pyproject.toml adds the Python files.
if(SKBUILD)
  install(TARGETS polyrail_python LIBRARY DESTINATION .)
endif()
