find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_program(PYTHON python3 REQUIRED)
set(LONGARM_TEST_FLAGS "" CACHE STRING "More compiler flags for test programs alone")
set(CMAKE_UNITY_BUILD ON)  # Whatever the library's build is, so that there is one way to compile the tests.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_library(crash_report OBJECT crash_report.cpp)
target_link_libraries(crash_report PRIVATE GTest::gtest)

# An empty test program, so that its flags are those of the others.
if(LONGARM_PCH)
  file(CONFIGURE OUTPUT test_headers.cpp CONTENT "")
  add_executable(test_headers EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/test_headers.cpp)
  target_link_libraries(test_headers PRIVATE fmt::fmt GTest::gtest_main Threads::Threads)
  target_compile_options(test_headers PRIVATE ${LONGARM_TEST_FLAGS})
  target_precompile_headers(test_headers PRIVATE <algorithm> <chrono> <condition_variable> <deque> <filesystem>
    <fstream> <functional> <future> <list> <map> <random> <ranges> <span> <thread> <variant> <fmt/core.h> <gtest/gtest.h>)
endif()

# What the sanitizer presets build: the programs that the tests labelled `sanitize` run.
add_custom_target(sanitized)
function(longarm_sanitized)
  add_dependencies(sanitized ${ARGN})
endfunction()

function(sanitize_if_labelled target)
  get_directory_property(tests TESTS)
  foreach(test ${tests})
    get_test_property(${test} LABELS labels)
    if(sanitize IN_LIST labels)
      longarm_sanitized(${target})
    endif()
  endforeach()
endfunction()

# longarm_test(NAME) makes the program NAME_test from the folder's sources.
function(longarm_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE longarm_internal crash_report GTest::gtest_main rapidcheck)
  target_compile_options(${name}_test PRIVATE ${LONGARM_TEST_FLAGS})
  if(LONGARM_PCH)
    target_precompile_headers(${name}_test REUSE_FROM test_headers)
  endif()
  cmake_language(EVAL CODE "cmake_language(DEFER CALL sanitize_if_labelled ${name}_test)")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
