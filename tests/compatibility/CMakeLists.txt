if(NOT LONGARM_COMMAND)
  return()
endif()

add_test(NAME compatibility COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_release.py)
# Its first run compiles the release, so it starts early.
set_tests_properties(compatibility PROPERTIES COST 90 TIMEOUT 900 SKIP_REGULAR_EXPRESSION "skipped: the release"
  ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli;CXX=${CMAKE_CXX_COMPILER}")
