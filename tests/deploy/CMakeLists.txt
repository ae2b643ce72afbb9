if(NOT LONGARM_COMMAND)
  return()
endif()

# Debian's own Python is the one that has python3-yaml.
find_program(PYTHON_WITH_YAML python3 HINTS /usr/bin REQUIRED)
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  string(REPLACE test_ deploy. name ${name})
  add_test(NAME ${name} COMMAND ${PYTHON_WITH_YAML} -B ${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT 400
    ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
endforeach()
