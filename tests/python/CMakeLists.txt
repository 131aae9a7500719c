# pytest, on the package in the build tree.
if(NOT POLYRAIL_BUILD_PYTHON)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
# Without stored bytecode, each process would take ten seconds more to import PyTorch.
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=
                CUDA_MODEL_DIRECTORY=${cuda_model_directory})
add_test(NAME Python COMMAND Python::Interpreter -m pytest -ra
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(Python PROPERTIES TIMEOUT 900 ENVIRONMENT "${environment}")
