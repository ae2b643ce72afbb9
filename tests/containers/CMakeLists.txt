if(NOT LONGARM_COMMAND)
  return()
endif()

add_test(NAME containers COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_surroundings.py)
set_tests_properties(containers PROPERTIES TIMEOUT 400
  ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
