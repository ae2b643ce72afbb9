# Each NAME.cpp here is a libFuzzer target. It may have a folder NAME.seeds and a dictionary NAME.dict.
option(LONGARM_FUZZ "Build the fuzzers; needs clang and a sanitizer" OFF)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

if(NOT LONGARM_FUZZ)
  # Never built: this gives clang-tidy and editors their compiler flags.
  add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_targets PRIVATE longarm_internal)
  set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD OFF)
  return()
endif()

# The fuzzers share their objects with the sanitizer's tests. Only the layers that parse report their coverage.
foreach(layer fabric_tcp wire weights)
  if(TARGET longarm_${layer})
    target_compile_options(longarm_${layer} PRIVATE -fsanitize=fuzzer-no-link)
    set_target_properties(longarm_${layer} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)  # Made with other flags.
  endif()
endforeach()

foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_include_directories(fuzz_${name} PRIVATE
    ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${name} PRIVATE longarm_internal)
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  longarm_sanitized(fuzz_${name})

  add_test(NAME fuzz.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --briefly ${PROJECT_BINARY_DIR} ${name})
  set_tests_properties(fuzz.${name} PROPERTIES LABELS sanitize TIMEOUT 120)
endforeach()
