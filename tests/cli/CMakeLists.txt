if(NOT LONGARM_COMMAND)
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  string(REPLACE test_ cli. name ${name})
  add_test(NAME ${name} COMMAND ${PYTHON} -B ${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT 400 ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()

# It compiles the library once more, so it starts first.
set_tests_properties(cli.packages PROPERTIES PROCESSORS 2 COST 100 TIMEOUT 900)

# These run the command's own threads: the writer behind `read`, and the signals of `serve`.
set_tests_properties(cli.folders PROPERTIES LABELS sanitize)
longarm_sanitized(longarm_command)
