# The program runs only inside the guest, from the checks.
longarm_test(lab)
target_link_libraries(lab_test PRIVATE test_support)

add_test(NAME lab COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR})
set_tests_properties(lab PROPERTIES LABELS lab SKIP_RETURN_CODE 77 PROCESSORS 2 TIMEOUT 1500)

# For bench/instructions. It links the shared library, as a user's program would.
add_executable(read_cost ${PROJECT_SOURCE_DIR}/bench/read_cost.cpp)
target_link_libraries(read_cost PRIVATE longarm::longarm)
target_compile_options(read_cost PRIVATE -O2)
