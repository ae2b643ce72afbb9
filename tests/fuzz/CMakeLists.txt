# `run` builds the fuzzers. Compiling their sources here as well keeps them in step with the parsers.
add_library(fuzz_targets OBJECT iwarp.cpp messages.cpp)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_targets PRIVATE longarm_internal)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD OFF)
target_compile_options(fuzz_targets PRIVATE ${LONGARM_TEST_FLAGS})
